"""The images that a run's weights have learnt from, on which no run that builds on them may be scored."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from visionrig.build.dataset import read_split
from visionrig.build.setup import Setup
from visionrig.config.overrides import format_value
from visionrig.config.paths import is_folder_name
from visionrig.config.schema import Config
from visionrig.config.stored import read_config
from visionrig.data.copies.leaks import KEEPING
from visionrig.data.hashes import image_hashes
from visionrig.data.imageset import UNLABELLED_PART, ImageSet
from visionrig.errors import UserError, shell_word, some
from visionrig.lifecycle.trust import foreign_code
from visionrig.runs.folder import RunFolder
from visionrig.system.console import console_log
from visionrig.system.storage import replacing


def record_learnt(setup: Setup, folder: RunFolder) -> None:
    sets = [feed.data for feed in (setup.feed, *setup.feed.sets.values())]
    own = [image_hashes(data)[data.learnt_rows] for data in sets if setup.config.trainer.trains]
    inherited = [_learnt_by(earlier, setup.config) for _, earlier in _earlier_runs(setup.config)]
    with replacing(folder.learnt) as file:
        np.save(file, np.unique(np.concatenate([np.empty(0, np.int64), *own, *inherited])))


def read_learnt(folder: RunFolder) -> np.ndarray:
    try:
        return np.load(folder.learnt) if folder.learnt.exists() else np.empty(0, np.int64)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read {folder.learnt}: {error}. Put it back, or delete it.") from None


def learnt_among_scored(data: ImageSet, learnt: np.ndarray) -> np.ndarray:
    """The scored rows that have one of these hashes, or that go with a row that has."""
    is_learnt = np.isin(image_hashes(data), learnt)
    if data.families is not None:
        is_learnt = np.isin(data.families, data.families[is_learnt])
    return data.scored_rows[is_learnt[data.scored_rows]]


def refuse_learnt_images(setup: Setup) -> None:
    if setup.config.split.copies == "keep":
        return
    further = (feed.data for name, feed in setup.feed.sets.items() if name != UNLABELLED_PART)
    sets = [setup.feed.data, *further]
    for key, earlier in _earlier_runs(setup.config):
        learnt = _learnt_by(earlier, setup.config)
        if names := [data.name(row) for data in sets for row in learnt_among_scored(data, learnt).tolist()]:
            raise UserError(
                f"The run in {key} was trained on {len(names):,} of the images that are scored here, or on "
                f"their copies: {some(names, 3)}. {_name_safe_split(earlier, setup)} {KEEPING}"
            )


def _earlier_runs(config: Config) -> Iterator[tuple[str, RunFolder]]:
    teacher = config.task.component.arguments.get("teacher")
    is_run = is_folder_name(teacher)
    for key, path in (("init_from", config.init_from), ("task.teacher", teacher if is_run else None)):
        if path is not None and (folder := RunFolder.holding(Path(path))) and folder.has_started:
            yield key, folder


def _learnt_by(folder: RunFolder, now: Config) -> np.ndarray:
    """Versions 0.1 and 0.2 kept no hashes. If such a run had this data, its split is made again."""
    if folder.learnt.exists():
        return read_learnt(folder)
    config = read_config(folder)
    reader = config.dataset.reader
    if reader.target == now.dataset.reader.target and config.trainer.trains and not foreign_code(config):
        here = {key: value for key, value in now.dataset.reader.arguments.items() if key == "root"}
        dataset = replace(config.dataset, reader=reader.with_arguments(**here), download=False)
        with suppress(UserError), console_log(muted=True):
            data = read_split(config.updated(dataset=dataset))
            if data.fingerprint in folder.provenance().environment.data:
                return image_hashes(data)[data.learnt_rows]
    return np.empty(0, np.int64)


def _name_safe_split(earlier: RunFolder, setup: Setup) -> str:
    provenance, split = earlier.provenance(), read_config(earlier).split
    if provenance.unsplit_data == setup.feed.unsplit_fingerprint and split.copies == "separate":
        settings = split.divider.arguments | {"group_by": split.group_by}
        given = [f"split.{key}={format_value(value)}" for key, value in settings.items() if value is not None]
        words = map(shell_word, [f"split={provenance.choices['split']}", *given])
        return f"Its own split is safe: {' '.join(words)}."
    scored = [part for part in ("val", "test") if earlier.result().counts.get(part)]
    if "val" in scored and earlier.predictions.exists():
        parts = (shell_word(f"split.{part}={earlier.predictions}") for part in scored)
        return f"To score on the images that it was scored on, use split=ids {' '.join(parts)}."
    return "Give this run the same split, or name images that it has not seen with split=ids."
