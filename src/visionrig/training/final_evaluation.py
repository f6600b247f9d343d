"""The end of a run: its chosen weights are scored, described and kept."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.models.evaluating import evaluating
from visionrig.pictures import save_png
from visionrig.runs import checkpoints
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import write_per_image
from visionrig.runs.records import now
from visionrig.runs.writer import RunWriter
from visionrig.tasks.task import Findings, Records, Task
from visionrig.training.evaluation import observe, own_records, score
from visionrig.training.loop import TrainingLoop
from visionrig.training.per_image import Scored, per_image_results
from visionrig.training.predictions import of_task, write_predictions
from visionrig.viz import charts, preview
from visionrig.viz.page import Figure
from visionrig.viz.samples import Samples

PageWriter = Callable[[RunFolder, Mapping[str, float], Mapping[str, int], Findings], None]


def final_evaluation(loop: TrainingLoop, feed: Feed, write_page: PageWriter) -> None:
    """This is the only time that the test images are looked at."""
    started, task, writer, progress = time.monotonic(), loop.state.task, loop.writer, loop.state.progress
    last_weights = checkpoints.weights_sha256(task.state_dict())
    task.load_state_dict(loop.state.best_weights)
    task.is_concluding = True
    parts = {part: loaders for part in ("val", "test") if (loaders := task.evaluation(feed, part))}
    records = {
        part: observe(task, each, loop.ranks, final=True, stop=loop.stop, shown=f"Scoring {part}")
        for part, each in parts.items()
    }
    if writer is None:
        return
    own = {part: own_records(each) for part, each in records.items()}
    if "val" in own and not progress.step:  # Without training, no validation has set the thresholds.
        task.calibrate(own["val"])
        loop.state.keep_as_best(task)
    chosen = of_task(task, "choose_settings", own["val"]) if "val" in own else {}
    metrics, per_image, scored, counts = dict[str, float](), dict[str, np.ndarray](), {}, {}
    for part, loaders in parts.items():
        scores, samples = score(task, records[part]), Scored.by(loaders)
        shares = per_image_results(task, records[part], scores, samples.units)
        metrics |= {f"{part}/{name}": value for name, value in scores.items()}
        per_image |= {f"{part}/{name}": values for name, values in shares.items()}
        counts[part] = len(samples.units)
        scored[part] = {"images": counts[part], "digest": samples.digest}
    write_per_image(writer.folder, per_image)
    metrics |= loop.hooks.take_logged(metrics)
    with evaluating():
        write_predictions(writer.folder, task, own, parts)
        last = list(parts)[-1:]
        found = _described(task, writer, own[last[0]], parts[last[0]], progress.step) if last else {}
    if progress.step:
        found |= _of_training(task, writer, feed, progress.step)
    write_page(writer.folder, metrics, counts, found)
    checkpoints.save_best(writer.folder, loop.state.best_weights, progress.best_step)
    seconds = {"train": round(progress.seconds, 3), "conclude": round(time.monotonic() - started, 3)}
    facts = {"best_step": progress.best_step, "weights_sha256": last_weights, "finished": now()}
    writer.finish(metrics, progress.step, seconds=seconds, scored=scored, chosen=chosen, **facts)


def _described(task: Task, writer: RunWriter, records: Records, loaders: list[Loader], step: int) -> Findings:
    """The task's pictures are saved, and join its findings."""
    pictures = task.describe(writer.folder.path, records, loaders[0])
    found: Findings = of_task(task, "findings", records, Samples(loaders))
    for name, picture in pictures.items():
        writer.picture(name, picture, step)
        found.setdefault(name, Figure(name.replace("_", " ").capitalize(), picture))
    return found


def _of_training(task: Task, writer: RunWriter, feed: Feed, step: int) -> Findings:
    writer.picture("samples", samples := preview.samples(feed), step)
    curves = charts.curves(writer.folder.history(), list(dict.fromkeys(["loss", task.monitor])))
    save_png(curves, writer.folder.path / "curves.png")
    return {"curves": Figure("Training", curves), "samples": Figure("What the model saw", samples)}
