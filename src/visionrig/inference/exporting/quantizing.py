"""`export --int8`: the quantised file, and what it gains and costs."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.data.stores.images import Images
from visionrig.inference.exporting.running import ExportedPredictor
from visionrig.lifecycle.learnt import learnt_among_scored, read_learnt
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.evaluating import evaluating
from visionrig.randomness import Draws
from visionrig.runs.scores import figure
from visionrig.system.console import align_columns, log, progress_bar, say
from visionrig.training.evaluation import join_records, score

_CALIBRATING, _SCORED, _TIMED = 64, 1000, 15  # images
_HARMLESS = 0.005  # a loss of score, or a share of one that is above 1


class _Figures(NamedTuple):
    megabytes: float
    milliseconds: float
    score: float


def quantize(file: Path, task: Any, data: ImageSet, runs: Sequence[StoredRun]) -> None:
    """In place. It prints the figures of both forms."""
    import onnx

    from visionrig.inference.exporting.int8 import is_convolutional, write_int8

    for run in runs[1:]:  # Folds have learnt each other's validation images.
        learnt = learnt_among_scored(data, read_learnt(run.folder))
        data = replace(data, parts={**data.parts, "val": np.setdiff1d(data.rows("val"), learnt)})
    part = "val" if data.counts["val"] else "train"
    rows = _some_rows(data, part, _SCORED)
    before = _measure(file, task, data, rows)
    feeds = _prepare_feeds(file, data)
    model = onnx.load(file)
    write_int8(model, feeds, file, fixes_ranges=is_convolutional(model))
    after = _measure(file, task, data, rows)
    sign = 1 if runs[0].result.monitor.higher_is_better else -1
    is_harmed = sign * (before.score - after.score) > _HARMLESS * max(1, abs(before.score))
    if is_harmed and is_convolutional(model):
        other = file.with_name(f"other {file.name}")
        write_int8(model, feeds, other, fixes_ranges=False)
        figures = _measure(other, task, data, rows)
        if sign * figures.score > sign * after.score:
            log.info(
                f"Convolutions in int8 would score {figure(after.score)}, so only their weights are int8."
            )
            after = figures
            other.replace(file)
        other.unlink(missing_ok=True)
    header = "", "MB", "ms for an image", f"{part}/{task.monitor} of {len(rows):,} images"
    table = [
        (name, f"{own.megabytes:.1f}", f"{own.milliseconds:.1f}", figure(own.score))
        for name, own in (("fp32", before), ("int8", after))
    ]
    say("\n".join(align_columns(header, table, 1)))


def _prepare_feeds(file: Path, data: ImageSet) -> list[dict[str, np.ndarray]]:
    predictor = ExportedPredictor(file)
    inputs = (predictor.prepare(data.images, row)[0] for row in _some_rows(data, "train", _CALIBRATING))
    return [{"images": images.contiguous().numpy()} for images in inputs]


def _some_rows(data: ImageSet, part: str, count: int) -> list[int]:
    rows = data.rows(part)
    return rows[Draws.of("quantizing").permutation(len(rows))[:count]].tolist()


def _measure(file: Path, task: Any, data: ImageSet, rows: list[int]) -> _Figures:
    milliseconds = _time_one(ExportedPredictor(file), data.images, rows[0])
    return _Figures(file.stat().st_size / 1e6, milliseconds, score_file(file, task, data, rows))


def score_file(file: Path, task: Any, data: ImageSet, rows: list[int]) -> float:
    """By the task's monitor."""
    predictor = ExportedPredictor(file)
    records = []
    with evaluating(), progress_bar("Scoring", len(rows)) as advance:
        for row in rows:
            outputs = predictor.compute_outputs(data.images, row)
            targets = [data.targets[row]] if data.kind.spatial else data.kind.collate(data, np.array([row]))
            records.append(task.assess(outputs, targets))
            advance(1)
    return score(task, join_records(records))[task.monitor]


def _time_one(predictor: ExportedPredictor, store: Images, row: int) -> float:
    images, _ = predictor.prepare(store, row)
    times = []
    for _ in range(_TIMED):
        start = time.perf_counter()
        predictor.model(images)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
