"""The end of a run: its chosen weights are scored, described and kept."""

import time

import numpy as np

from visionrig.data.loading.feed import Feed
from visionrig.models.evaluating import evaluating
from visionrig.pictures import save_png
from visionrig.runs import checkpoints
from visionrig.runs.folder import now
from visionrig.runs.per_image import write_per_image
from visionrig.training.evaluation import observe, own_records, score
from visionrig.training.loop import TrainingLoop
from visionrig.training.per_image import Scored, per_image_results
from visionrig.viz import charts, preview


def final_evaluation(loop: TrainingLoop, feed: Feed) -> None:
    """This is the only time that the test images are looked at."""
    started, task, writer, progress = time.monotonic(), loop.state.task, loop.writer, loop.state.progress
    last_weights = checkpoints.weights_sha256(task.state_dict())
    task.load_state_dict(loop.state.best_weights)
    parts = {part: loaders for part in ("val", "test") if (loaders := task.evaluation(feed, part))}
    records = {
        part: observe(task, each, loop.ranks, final=True, stop=loop.stop) for part, each in parts.items()
    }
    if writer is None:
        return
    metrics, per_image, scored = dict[str, float](), dict[str, np.ndarray](), {}
    for part, loaders in parts.items():
        scores, samples = score(task, records[part]), Scored.by(loaders)
        shares = per_image_results(task, records[part], scores, samples.units)
        metrics |= {f"{part}/{name}": value for name, value in scores.items()}
        per_image |= {f"{part}/{name}": values for name, values in shares.items()}
        scored[part] = {"images": len(samples.units), "digest": samples.digest}
    write_per_image(writer.folder, per_image)
    metrics |= loop.hooks.take_logged(metrics)
    drawn = {"samples": preview.samples(feed)}
    if parts:
        part = list(parts)[-1]
        with evaluating():
            drawn |= task.describe(writer.folder.path, own_records(records[part]), parts[part][0])
    for name, picture in drawn.items():
        writer.picture(name, picture, progress.step)
    chart = charts.curves(writer.folder.history(), list(dict.fromkeys(["loss", task.monitor])))
    save_png(chart, writer.folder.path / "curves.png")
    checkpoints.save_best(writer.folder, loop.state.best_weights, progress.best_step)
    seconds = {"train": round(progress.seconds, 3), "conclude": round(time.monotonic() - started, 3)}
    facts = {"best_step": progress.best_step, "weights_sha256": last_weights, "finished": now()}
    writer.finish(metrics, progress.step, seconds=seconds, scored=scored, **facts)
