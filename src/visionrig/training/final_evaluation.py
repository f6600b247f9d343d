"""The end of a run: its chosen weights are scored, described and kept."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any

import numpy as np
from PIL import Image

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.models.evaluating import evaluating
from visionrig.pictures import save_picture
from visionrig.runs import checkpoints
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import write_per_image
from visionrig.runs.records import ScoredPart, now
from visionrig.runs.scores import figure
from visionrig.runs.writer import RunWriter
from visionrig.tasks.frozen_vit import FeatureCache
from visionrig.tasks.task import TEMPERATURE, Records, Task
from visionrig.training.evaluation import observe, own_records, score
from visionrig.training.loop import TrainingLoop
from visionrig.training.per_image import identify_samples, per_image_results
from visionrig.training.predictions import keep_predictions, keep_references
from visionrig.training.state import TrainState
from visionrig.viz import charts, preview, sheets
from visionrig.viz.page import Figure, Gallery, Note, Section
from visionrig.viz.samples import Samples, highest_first

PageWriter = Callable[[RunFolder, Mapping[str, float], Mapping[str, ScoredPart], Sequence[Section]], None]


def final_evaluation(
    loop: TrainingLoop, feed: Feed, features: FeatureCache | None, write_page: PageWriter
) -> None:
    """This is the only time that the test images are looked at."""
    started = time.monotonic()
    task, progress = loop.state.task, loop.state.progress
    seconds = {"train": progress.seconds} | ({"features": sum(features.table.seconds)} if features else {})
    last_weights = checkpoints.weights_sha256(task.state_dict())
    task.load_state_dict(loop.state.best_weights)
    parts = {part: loaders for part in ("val", "test") if (loaders := task.evaluation(feed, part))}
    if features and getattr(task, "tta", "none") == "none":
        parts = {part: list(map(features.for_scoring, loaders)) for part, loaders in parts.items()}
    records = {
        part: observe(task, loaders, loop.ranks, final=True, stop=loop.stop, shown=f"Scoring {part}")
        for part, loaders in parts.items()
    }
    chosen = _calibrate(loop.state, records["val"]) if "val" in records else {}
    writer = loop.writer
    if writer is None:
        return

    metrics = dict[str, float]()
    per_image = dict[str, np.ndarray]()
    scored = {}
    for part, loaders in parts.items():
        scores = score(task, records[part])
        scored[part], units = identify_samples(loaders)
        metrics |= {f"{part}/{name}": value for name, value in scores.items()}
        for name, values in per_image_results(task, records[part], scores, units).items():
            per_image[f"{part}/{name}"] = values
    write_per_image(writer.folder, per_image)
    metrics |= loop.hooks.take_logged(metrics)

    with evaluating():
        keep_predictions(writer.folder, task, {part: own_records(records[part]) for part in parts}, parts)
        if task.traits.has_plain_head and progress.step and not task.predicts_on:
            keep_references(writer.folder, task, feed, features)
        sections = []
        if parts:
            last = list(parts)[-1]
            sections = _describe(task, writer, own_records(records[last]), parts[last], progress.step)
    notes = [section for section in sections if isinstance(section, Note)]
    sections = [section for section in sections if not isinstance(section, Note)]
    if progress.step:
        curves = charts.curves(writer.folder.history(), list(dict.fromkeys(["loss", task.monitor])))
        save_picture(curves, writer.folder.path / "curves.png")
        samples = preview.samples(feed)
        writer.picture("samples", samples, progress.step)
        sections = [Figure("Training", curves), *sections, Figure("What the model saw", samples)]
    write_page(writer.folder, metrics, scored, [*notes, *sections])

    checkpoints.save_best(writer.folder, loop.state.best_weights, progress.best_step)
    seconds["conclude"] = time.monotonic() - started
    writer.finish(
        metrics,
        progress.step,
        seconds={name: round(value, 3) for name, value in seconds.items()},
        scored=scored,
        chosen=chosen,
        notes=[note.note for note in notes],
        best_step=progress.best_step,
        weights_sha256=last_weights,
        finished=now(),
    )


def _calibrate(state: TrainState, records: Records) -> dict[str, Any]:
    """The settings that the task chooses. Its buffers stay as the best step's validation has set them."""
    chosen = state.task.calibrate(own_records(records))
    chosen = chosen if isinstance(chosen, dict) else {}
    if state.progress.step:
        state.task.load_state_dict(state.best_weights)
    else:  # Weights that are only scored answer as they do in their own library.
        state.keep_as_best(state.task)
        state.task.confidence_temperature = 1.0
        chosen.pop(TEMPERATURE, None)
    return chosen


def _describe(
    task: Task, writer: RunWriter, records: Records, loaders: list[Loader], step: int
) -> list[Section]:
    """The task's sections of the page. Its pictures are saved on the way."""
    description = task.describe(writer.folder.path, records, loaders[0])
    sections: list[Section] = []
    for name, item in description.items():
        if isinstance(item, Image.Image):
            writer.picture(name, item, step)
            item = Figure(name.replace("_", " ").capitalize(), item)
        elif isinstance(item, Gallery) and item.is_saved:
            writer.picture(name, sheets.gallery_sheet(item), step)
        sections.append(item)
    if "mistakes" not in description and getattr(records.get("loss"), "ndim", 0) == 1:
        sections.append(_highest_losses(task, records, Samples(loaders)))
    return sections


def _highest_losses(task: Task, records: Records, samples: Samples) -> Gallery:
    """Each card has the first few columns of its line in predictions.csv."""
    leading = takewhile(lambda column: column[0] != "loss", task.tabulate(records, samples).items())
    columns = dict(islice(leading, 4)) | {"loss": records["loss"].tolist()}

    def lines(number: int) -> list[str]:
        cells = [(name, values[number]) for name, values in columns.items()]
        return [f"{name}: {figure(cell) if isinstance(cell, float) else cell}" for name, cell in cells]

    return Gallery("The highest losses", samples.cards(highest_first(records["loss"].float().numpy()), lines))
