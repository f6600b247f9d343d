"""Scoring a stored run, on its own data or on other data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from visionrig.assembly.dataset import anchor_paths, decoded, read_split, read_whole
from visionrig.assembly.task import task_class
from visionrig.assembly.validation import validate
from visionrig.config import targets
from visionrig.config.compose import Request
from visionrig.config.sets import for_set, naming_set
from visionrig.config.settings import within
from visionrig.config.tree import Config, interpolated
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.data.imageset import ImageSet
from visionrig.data.subset import within_classes
from visionrig.errors import UserError
from visionrig.inference.stored import StoredRun
from visionrig.training.devices import choose_device, configured
from visionrig.training.evaluation import observe
from visionrig.training.ranks import Ranks

_CHANGEABLE = (
    "dataset",
    "split",
    "sets",
    "data_dir",
    "loader.eval_batch_size",
    "loader.workers",
    "trainer.device",
    "trainer.threads",
)


def evaluate(run: StoredRun, overrides: Sequence[str]) -> dict[str, float]:
    own = (f"task.{name}" for name in task_class(run.config).eval_settings)
    request = run.request(overrides, (*_CHANGEABLE, *own))
    if fixed := [key for key in request.overridden if within(key, ("sets.*.aug", "sets.*.norm"))]:
        raise UserError(f"{fixed[0]} cannot be applied to a stored run, which keeps its preprocessing.")
    validate(request.config)
    anchor_paths(request.config)
    config = interpolated(request.config)
    device = torch.device(choose_device(config["trainer"]["device"]))
    feed = _feed(run, request).throughout(device=device)
    threads = config["trainer"]["threads"]
    metrics: dict[str, float] = {}
    with configured(
        device, torch.get_num_threads() if threads == "auto" else threads, config["trainer"]["deterministic"]
    ):
        task = run.task(device, config)
        for part in ("val", "test"):
            if loaders := task.evaluation(feed, part):
                log.info(f"Scoring {sum(len(each.rows) for each in loaders):,} {part} images")
                records = observe(task, loaders, Ranks(), final=True)
                metrics |= {f"{part}/{name}": value for name, value in task.score(records).items()}
    if not metrics:
        raise UserError(
            "The run has no validation or test images. Name other data: dataset=folder dataset.root=…"
        )
    return metrics


def _feed(run: StoredRun, request: Request) -> Feed:
    config, kind = request.config, task_class(run.config)
    changed = [key.rpartition("@")[2] for key in request.overridden]
    fingerprint, *fingerprints = run.folder.provenance()["environment"]["data"].split()

    def touched(prefix: str) -> bool:
        return any(within(key, (prefix,)) for key in changed)

    if touched("dataset") and not touched("split"):
        data = _other_data(run, config, fingerprint)
    else:
        data = _split_data(config, None if touched("split") else fingerprint)
    sets = {}
    for name, known in zip(run.config["sets"], fingerprints, strict=True):
        with naming_set(name):
            anchor_paths(own := for_set(config, name))
            found = _split_data(own, None if touched(f"sets.{name}") else known)
            sets[name] = _scored_by(run.of_set(name), config, found)
    feed = replace(_scored_by(run, config, data), sets=sets)
    kind.needs.check(feed, kind.__name__)
    if kind.needs.known_classes:
        return replace(feed, data=within_classes(data, run.result["classes"], "The dataset"))
    return feed


def _scored_by(run: StoredRun, config: Config, data: ImageSet) -> Feed:
    views, known = run.eval_pipelines(data.size, data.in_memory), run.result["input"]
    main, loading = views.pop(""), targets.build(interpolated(config, "loader"), "loader")
    return Feed(
        data, main, main, loading, run.config["channels"], known["train"], known["eval"], eval_views=views
    )


def _split_data(config: Config, fingerprint: str | None) -> ImageSet:
    """With a `fingerprint`, it must be the data that the run had."""
    data = read_split(config)
    if fingerprint not in (None, data.fingerprint):
        raise UserError(
            "The data has changed since the run, so its split could put training images among those scored. "
            "To score it all the same, as other data, name it with dataset.root=…"
        )
    return data


def _other_data(run: StoredRun, config: Config, fingerprint: str) -> ImageSet:
    """Its own val and test parts or, if it has neither, all of it."""
    with suppress(UserError):  # it may be the run's own data, in another place
        own = _split_data(config, fingerprint)
        if own.counts["val"] or own.counts["test"]:
            return own
    if scored := task_class(run.config).predicts_on:
        raise UserError(
            f"This task's test images are those of sets.{scored}. Set sets.{scored}.root=… instead."
        )
    data = decoded(read_whole(interpolated(config, "dataset")), run.config["loader"]["cache"])
    return (
        data
        if data.counts["val"] or data.counts["test"]
        else replace(data, parts={"test": data.rows("train")})
    )
