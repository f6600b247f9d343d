"""The end of a run: its chosen weights are scored, described and kept."""

import time

from visionrig.data.feed import Feed
from visionrig.runs import checkpoints, pictures
from visionrig.runs.folder import now
from visionrig.tasks import preview
from visionrig.training.evaluation import evaluating, observe
from visionrig.training.loop import Loop


def conclude(loop: Loop, feed: Feed) -> None:
    """This is the only time that the test images are looked at."""
    started, task, journal, progress = time.monotonic(), loop.learner.task, loop.journal, loop.progress
    last_weights = checkpoints.weights_sha256(task.state_dict())
    task.load_state_dict(loop.best_weights)
    parts = {part: loaders for part in ("val", "test") if (loaders := task.evaluation(feed, part))}
    records = {
        part: observe(task, each, loop.ranks, final=True, stop=loop.stop) for part, each in parts.items()
    }
    if journal is None:
        return
    metrics = {f"{part}/{name}": value for part in parts for name, value in task.score(records[part]).items()}
    drawn = {"samples": preview.samples(feed)}
    if parts:
        part = list(parts)[-1]
        with evaluating():
            drawn |= task.describe(journal.folder.path, records[part], parts[part][0])
    for name, picture in drawn.items():
        journal.picture(name, picture, progress.step)
    curves = pictures.curves(journal.folder.history(), list(dict.fromkeys(["loss", task.monitor])))
    pictures.save(curves, journal.folder.path / "curves.png")
    checkpoints.save_best(journal.folder, loop.best_weights, progress.best_step)
    seconds = {"train": round(progress.seconds, 3), "conclude": round(time.monotonic() - started, 3)}
    facts = {"best_step": progress.best_step, "weights_sha256": last_weights, "finished": now()}
    journal.finish(metrics, progress.step, seconds=seconds, **facts)
