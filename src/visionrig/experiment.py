"""A whole run, top to bottom: resolve, claim the folder, train, score, describe."""

import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from visionrig.assembly import claim
from visionrig.assembly.setup import Setup, resolve
from visionrig.assembly.task import build_task, load_weights, placed, try_model
from visionrig.assembly.trust import foreign_code
from visionrig.config import targets
from visionrig.config.compose import Request
from visionrig.config.tree import flattened, literal
from visionrig.console import log, speaking
from visionrig.data.feed import Feed
from visionrig.errors import Interrupted, UserError
from visionrig.randomness import borrowed_globals
from visionrig.runs import checkpoints, pictures
from visionrig.runs.folder import RunFolder
from visionrig.runs.journal import Journal
from visionrig.runs.logfile import log_file
from visionrig.tasks import Task, views
from visionrig.training.devices import configured
from visionrig.training.evaluation import observe
from visionrig.training.learner import Learner
from visionrig.training.loop import Loop
from visionrig.training.progress import Progress
from visionrig.training.ranks import Ranks
from visionrig.training.signals import Stop, never, stop_requests
from visionrig.training.spawn import spawn

_BOARD_COLUMNS = ("seed", "image_size", "model.name", "optimizer.lr", "loader.batch_size", "trainer.epochs")


@dataclass(frozen=True)
class Result:
    dir: Path
    metrics: dict[str, float]


def run(request: Request, path: Path, also_stop: Stop = never) -> Result:
    """Start the run in `path`, or go on with the one that is there."""
    ranks = Ranks.of_torchrun()
    with ranks.joined():
        folder = RunFolder(ranks.leaders(path))
        if ranks.leads:
            _lead(request, folder, ranks, also_stop)
        else:
            _follow(request, ranks)
        return Result(folder.path, ranks.leaders(folder.result()["metrics"] if ranks.leads else {}))


def _lead(request: Request, folder: RunFolder, ranks: Ranks, also_stop: Stop) -> None:
    with folder.claimed(), log_file() as logged:
        with _telling_followers(ranks):
            setup = resolve(claim.as_before(request, folder), ranks)
            finished = folder.has_progress and _is_finished(setup, folder)
        if finished:
            ranks.leaders(None)
            return
        with _telling_followers(ranks):
            saved = checkpoints.load_last(folder)
            task = build_task(setup.config, setup.feed.data.classes, setup.feed.shape, fresh=saved is None)
            try_model(task, setup.config, [setup.feed.shape, setup.eval_shape])
        ranks.leaders((setup.feed.data.fingerprint, setup.config["trainer"], saved))
        with stop_requests() as signalled, _recording_failure(folder, setup.config):
            claim.record_start(request, setup, task, folder)
            logged.write_to(folder.path)
            if saved is None and setup.config["init_from"] is not None:
                checkpoints.save_initial(folder, task.state_dict())

            def stop() -> int:
                return signalled() or also_stop()

            if setup.trainer.devices > ranks.world:
                spawn(partial(_spawned, setup.config, folder), setup.trainer.devices, stop)
            else:
                _train(setup, task, saved, folder, ranks, stop)
        _summarize(folder)


def _follow(request: Request, ranks: Ranks) -> None:
    """One of torchrun's other ranks. It reads its own copy of the data, and no run folder."""
    with speaking(muted=True):
        verdict = ranks.leaders(None)
        if isinstance(verdict, UserError):
            raise SystemExit(1)  # the leader says why
        if verdict is None:
            return
        fingerprint, trainer, saved = verdict
        setup = resolve(replace(request, config={**request.config, "trainer": trainer}), ranks)
        if setup.feed.data.fingerprint != fingerprint:
            raise UserError(
                f"Rank {ranks.rank} has other data than rank 0. Every machine needs the same files."
            )
        task = build_task(setup.config, setup.feed.data.classes, setup.feed.shape, fresh=False)
        with stop_requests() as stop:
            _train(setup, task, saved, None, ranks, stop)


def _spawned(config: dict[str, Any], folder: RunFolder, ranks: Ranks, stop: Stop) -> None:
    """A rank that `trainer.devices` started. Its parent holds the folder, and has said what was decided."""
    with speaking(muted=True):
        setup = resolve(Request(literal(config)), ranks)
        saved = checkpoints.load_last(folder)
        task = build_task(
            config, setup.feed.data.classes, setup.feed.shape, fresh=ranks.leads and saved is None
        )
    with speaking(muted=not ranks.leads), log_file() as logged:
        if ranks.leads:
            logged.write_to(folder.path)
        _train(setup, task, saved, folder if ranks.leads else None, ranks, stop)


def _train(
    setup: Setup, task: Task, saved: dict[str, Any] | None, folder: RunFolder | None, ranks: Ranks, stop: Stop
) -> None:
    config, trainer = setup.config, setup.trainer
    device = ranks.device(trainer.device)
    with ExitStack() as stack:
        stack.enter_context(configured(device, int(trainer.threads), trainer.deterministic))
        stack.enter_context(borrowed_globals())
        feed = setup.feed_for(ranks, device)
        placed(task, device, trainer.channels_last)
        if saved is None and config["init_from"] is None and ranks.leads:
            task.initialize(replace(feed, world=1))
        trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
        optimizer = targets.build(config["optimizer"], "optimizer", model=task, params=trained)
        learner = Learner(task, optimizer, trainer, device, ranks)
        progress = Progress(**saved["progress"]) if saved else Progress()
        if saved:
            load_weights(task, saved["weights"], "the checkpoint")
            learner.load_state_dict(saved)
        journal = None
        if folder:
            journal = stack.enter_context(closing(Journal(folder, progress.closed, _board_row(folder))))
        validation = feed.evaluation(feed.data.rows("val")) if feed.data.counts["val"] else None
        schedule = targets.build(config["schedule"], "schedule")
        best = saved["best_weights"] if saved else {}
        loop = Loop(
            learner, schedule, task.stream(feed), validation, journal, stop, config["seed"], progress, best
        )
        log.info(
            f"training: {sum(parameter.numel() for parameter in trained):,} parameters, "
            f"{loop.total_steps:,} steps, {trainer.precision} on {trainer.devices} × {trainer.device}, "
            f"{trainer.threads} threads" + f"; resuming after step {progress.step:,}" * bool(saved)
        )
        loop.fit()
        _conclude(loop, feed, stop)


def _conclude(loop: Loop, feed: Feed, stop: Stop) -> None:
    """Score the chosen weights. This is the only time that the test images are looked at."""
    started, task, journal, progress = time.monotonic(), loop.learner.task, loop.journal, loop.progress
    last_weights = checkpoints.weights_sha256(task.state_dict())
    task.load_state_dict(loop.best_weights)
    parts = {part: feed.data.rows(part) for part in ("val", "test") if feed.data.counts[part]}
    records = {
        part: observe(task, feed.evaluation(rows), loop.ranks, final=True, stop=stop)
        for part, rows in parts.items()
    }
    if journal is None:
        return
    metrics = {f"{part}/{name}": value for part in parts for name, value in task.score(records[part]).items()}
    drawn = {"samples": views.samples(feed)}
    if parts:
        part = list(parts)[-1]
        drawn |= task.describe(journal.folder.path, records[part], feed, parts[part])
    for name, picture in drawn.items():
        journal.picture(name, picture, progress.step)
    curves = pictures.curves(journal.folder.history(), list(dict.fromkeys(["loss", task.monitor])))
    pictures.save(curves, journal.folder.path / "curves.png")
    checkpoints.save_best(journal.folder, loop.best_weights, progress.best_step)
    seconds = {"train": round(progress.seconds, 3), "conclude": round(time.monotonic() - started, 3)}
    facts = {"best_step": progress.best_step, "weights_sha256": last_weights, "finished": claim.now()}
    journal.finish(metrics, progress.step, seconds=seconds, **facts)


def _board_row(folder: RunFolder) -> dict[str, str | float]:
    provenance, flat = folder.provenance(), flattened(folder.config())
    overridden = [override.partition("=")[0].lstrip("+") for override in provenance["overrides"]]
    row = {key: flat[key] for key in (*_BOARD_COLUMNS, *overridden) if flat.get(key) is not None}
    return {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in (provenance["choices"] | row).items()
    }


def _is_finished(setup: Setup, folder: RunFolder) -> bool:
    claim.refuse_changes(setup, folder)
    result = folder.result()
    if result["status"] == "completed":
        log.info(f"{folder.path} is already completed, so it is left alone.")
        _summarize(folder)
    return result["status"] == "completed"


def _summarize(folder: RunFolder) -> None:
    result = folder.result()
    log.info(
        f"Trained for {result['seconds']['train']:.0f} s. The weights of step {result['best_step']:,} score:"
    )
    for part in ("val", "test"):
        scores = {
            key.partition("/")[2]: value for key, value in result["metrics"].items() if key.startswith(part)
        }
        if scores:
            log.info(f"  {part:<5}" + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
    log.info(f"Results: {folder.path}")


@contextmanager
def _telling_followers(ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except UserError as refusal:
        ranks.leaders(refusal)
        raise


@contextmanager
def _recording_failure(folder: RunFolder, config: dict[str, Any]) -> Iterator[None]:
    resume = f"visionrig resume {shlex.quote(str(folder.path))}" + " --trust-code" * bool(
        foreign_code(config)
    )
    try:
        yield
    except Interrupted:
        folder.update_result(status="interrupted")
        log.info(f"Interrupted, and saved at step {folder.result()['steps']:,}. To go on: {resume}")
        raise
    except (Exception, SystemExit) as error:
        claim.record_failure(folder, error)
        if isinstance(error, SystemExit):  # which would end a whole sweep, and perhaps with status 0
            raise UserError(f"The run's own code called sys.exit({error.code!r}).") from None
        if isinstance(error, OSError) and error.errno in claim.DISK_FULL:
            raise UserError(
                f"Cannot write to {folder.path}: {error.strerror}. The last checkpoint is whole. "
                f"Make room, then run: {resume}"
            ) from None
        raise
