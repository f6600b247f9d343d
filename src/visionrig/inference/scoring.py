"""Scoring a stored run, on its own data or on other data."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import numpy as np
import torch

from visionrig.build.dataset import finish_images, read_split, read_whole
from visionrig.build.task import task_class
from visionrig.checks.settings import validate
from visionrig.config.overrides import has_data
from visionrig.config.paths import with_absolute_paths
from visionrig.config.schema import Config, naming_set
from visionrig.config.tree import within
from visionrig.data.copies.leaks import KEEPING, apart_from_each_other
from visionrig.data.hashes import with_hashes
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.feed import IN_TILES, Feed
from visionrig.data.subset import within_classes
from visionrig.data_override import for_scoring
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError, shell_word
from visionrig.inference.ensemble import Member
from visionrig.lifecycle.learnt import learnt_among_scored, read_learnt
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.own_code.finding import collect
from visionrig.own_code.importing import Importer
from visionrig.reports.runs import PARTS
from visionrig.system.console import log
from visionrig.training.devices import choose_device, torch_settings
from visionrig.training.evaluation import observe, score

NOTHING_TO_SCORE = "The run has no validation or test images. Name other data with data=PATH."
_CHANGEABLE = (
    "dataset",
    "split",
    "metrics",
    "data_dir",
    "loader.eval_batch_size",
    "loader.workers",
    "trainer.device",
    "trainer.threads",
)


def evaluate(run: StoredRun, overrides: Sequence[str]) -> dict[str, float]:
    member, read_feed = prepare_scoring(run, overrides)
    feed = read_feed()
    metrics: dict[str, float] = {}
    with member.run.importer.active(), settings_of(member):
        for part in PARTS:
            if loaders := member.task.evaluation(feed, part):
                log.info(f"Scoring {sum(len(loader.rows) for loader in loaders):,} {part} images")
                records = observe(member.task, loaders, Ranks(), final=True, shown=f"Scoring {part}")
                metrics |= {f"{part}/{name}": value for name, value in score(member.task, records).items()}
    if not metrics:
        raise UserError(NOTHING_TO_SCORE)
    return metrics


def prepare_scoring(run: StoredRun, overrides: Sequence[str]) -> tuple[Member, Callable[[], Feed]]:
    """The run under these overrides, and a function that reads its data."""
    if "on_change=keep" in overrides:  # It asks for the user's files as they are now.
        run = replace(run, importer=Importer(collect(run.config.targets())))
        overrides = [override for override in overrides if override != "on_change=keep"]
    for note in run.edit_notes():
        log.info(note)
    with run.importer.active():
        kind = task_class(run.config)
        if has_data(overrides):
            command = f"visionrig eval {shell_word(run.folder.path)}"
            overrides = for_scoring(overrides, kind.needs.targets, command)
        own = (f"task.{name}" for name in kind.eval_settings)
        request = run.request(overrides, (*_CHANGEABLE, *own))
        validate(request.config)
    config = with_absolute_paths(request.config)
    if excluded := run.folder.provenance().excluded_files:  # Their file may have changed or gone.
        config = config.updated(dataset=replace(config.dataset, exclude=[*excluded]))
    device = torch.device(choose_device(config.trainer.device))

    def read_feed() -> Feed:
        with run.importer.active():
            return _feed(run, config, request.overridden).throughout(settings=config.loader, device=device)

    return Member(run, config, device), read_feed


def settings_of(member: Member) -> AbstractContextManager[None]:
    trainer = member.config.trainer.deciding(threads=torch.get_num_threads())
    return torch_settings(member.device, int(trainer.threads), trainer.deterministic)


def _feed(run: StoredRun, config: Config, overridden: Sequence[str]) -> Feed:
    kind = task_class(run.config)
    changed = [key.rpartition("@")[2] for key in overridden if key != "split.copies"]
    fingerprint, *fingerprints = run.folder.provenance().environment.data.removesuffix(IN_TILES).split()

    def touched(prefix: str) -> bool:
        return any(within(key, (prefix,)) for key in changed)

    is_other = touched("dataset") and not touched("split")
    sets = {"": _other_data(run, config, fingerprint) if is_other else read_split(config)}
    for name in config.set_names:
        with naming_set(name):
            sets[name] = read_split(with_absolute_paths(config.of_set(name)))
    if not any(map(touched, ("dataset", "split", "sets"))):
        sets = apart_from_each_other(sets)
        if [data.fingerprint for data in sets.values()] != [fingerprint, *fingerprints]:
            raise UserError(
                "The data has changed since the run, so its split could put training images among those "
                "scored. To score it all the same, as other data, name it with dataset.root=…"
            )
    elif config.split.copies == "separate":
        sets = {name: _without_learnt(data, read_learnt(run.folder)) for name, data in sets.items()}
    feeds = {name: run.preprocessing(name).scoring_feed(data) for name, data in sets.items()}
    data = sets[""]
    feed = replace(feeds.pop(""), sets=feeds)
    kind.needs.check(feed, kind.__name__)
    if kind.needs.known_classes:
        return replace(feed, data=within_classes(data, run.result.classes, "The dataset"))
    return feed


def _without_learnt(data: ImageSet, learnt: np.ndarray) -> ImageSet:
    rows = learnt_among_scored(data, learnt)
    if not len(rows):
        return data
    if len(rows) == len(data.scored_rows):
        raise UserError(f"The run was trained on all of these images. {KEEPING}")
    log.info(f"Leaving out {len(rows):,} images that the run was trained on, such as {data.name(rows[0])}")
    return replace(data, parts={part: own[~np.isin(own, rows)] for part, own in data.parts.items()})


def _other_data(run: StoredRun, config: Config, fingerprint: str) -> ImageSet:
    """Its own val and test parts or, if it has neither, all of it."""
    with suppress(UserError):  # It may be the run's own data, in another place.
        own = read_split(config)
        if own.fingerprint == fingerprint and len(own.scored_rows):
            return own
    if scored := task_class(run.config).predicts_on:
        raise UserError(
            f"This task's test images are those of sets.{scored}. Set sets.{scored}.root=… instead."
        )
    data = finish_images(config, with_hashes(read_whole(config)))
    if len(data.scored_rows):
        return data
    return replace(data, parts={"test": data.rows("train")})
