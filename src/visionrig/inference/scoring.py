"""Scoring a stored run, on its own data or on other data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from visionrig.assembly.dataset import anchor_paths, decoded, read_split, read_whole
from visionrig.assembly.validation import validate
from visionrig.config import targets
from visionrig.config.compose import Request
from visionrig.config.tree import interpolated
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.data.imageset import ImageSet
from visionrig.data.subset import relabel
from visionrig.errors import UserError, some
from visionrig.inference.stored import StoredRun
from visionrig.training.devices import choose_device, configured
from visionrig.training.evaluation import observe
from visionrig.training.ranks import Ranks

_CHANGEABLE = (
    "dataset",
    "split",
    "data_dir",
    "task.tta",
    "loader.eval_batch_size",
    "loader.workers",
    "trainer.device",
    "trainer.threads",
)


def evaluate(run: StoredRun, overrides: Sequence[str]) -> dict[str, float]:
    request = run.request(overrides, _CHANGEABLE)
    validate(request.config)
    anchor_paths(request.config)
    config, data = interpolated(request.config), _data(run, request)
    device = torch.device(choose_device(config["trainer"]["device"]))
    pipeline = run.eval_pipeline(data.size, data.in_memory)
    loading = targets.build(config["loader"], "loader")
    feed = Feed(
        data, pipeline, pipeline, loading, config["channels"], run.result["input"]["eval"], device=device
    )
    threads = config["trainer"]["threads"]
    metrics: dict[str, float] = {}
    with configured(
        device, torch.get_num_threads() if threads == "auto" else threads, config["trainer"]["deterministic"]
    ):
        task = run.task(device, config)
        for part in ("val", "test"):
            if count := data.counts[part]:
                log.info(f"Scoring {count:,} {part} images")
                records = observe(task, feed.evaluation(data.rows(part)), Ranks(), final=True)
                metrics |= {f"{part}/{name}": value for name, value in task.score(records).items()}
    if not metrics:
        raise UserError(
            "The run has no validation or test images. Name other data: dataset=folder dataset.root=…"
        )
    return metrics


def _data(run: StoredRun, request: Request) -> ImageSet:
    changed = {key.partition(".")[0] for key in request.overridden}
    fingerprint = run.folder.provenance()["environment"]["data"]
    if "split" in changed:
        data = read_split(request.config)
    elif "dataset" in changed:
        with suppress(UserError):  # it may be the run's own data, in another place
            if (own := read_split(request.config)).fingerprint == fingerprint:
                return own
        data = decoded(read_whole(interpolated(request.config, "dataset")), run.config["loader"]["cache"])
        if not data.counts["val"] and not data.counts["test"]:
            data = replace(data, parts={"test": data.rows("train")})
    elif (data := read_split(request.config)).fingerprint != fingerprint:
        raise UserError(
            "The data has changed since the run, so its split could put training images among those scored. "
            "To score it all the same, as other data, name it with dataset.root=…"
        )
    if unknown := [name for name in data.classes if name not in run.result["classes"]]:
        raise UserError(
            f"The run does not know the classes {some(unknown)}; it has {some(run.result['classes'])}. "
            "Rename them, or keep only known ones with dataset.classes."
        )
    return relabel(data, run.result["classes"])
