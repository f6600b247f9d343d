"""The start of a run: its task is built and tried, and its folder records what it begins with."""

from dataclasses import replace

from visionrig.build.objectives import require_direction, settle_monitor
from visionrig.build.observers import build_callbacks, build_loggers
from visionrig.build.optimizers import build_optimizers, build_rates
from visionrig.build.score_only import head_ids
from visionrig.build.setup import Setup
from visionrig.build.task import build_task
from visionrig.checks.task import (
    check_head_is_trained,
    check_loss_is_used,
    check_metrics_are_scored,
    check_model_fits,
    check_outputs_fit,
    check_settings_fit,
    check_watched_metric,
)
from visionrig.config.request import Request
from visionrig.config.stored import read_config, write_config
from visionrig.data.loading.feed import Feed
from visionrig.errors import indented
from visionrig.lifecycle.learnt import record_learnt, refuse_learnt_images
from visionrig.lifecycle.teacher import load_teacher
from visionrig.own_code.definitions import why_unwritable
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder
from visionrig.runs.provenance import environment, git_state
from visionrig.runs.records import Environment, Monitor, Provenance, Resumption, now
from visionrig.runs.versions import changed_facts
from visionrig.system.console import log
from visionrig.tasks.task import Task


def with_earlier_choices(request: Request, folder: RunFolder) -> Request:
    """What `auto` chose for the machine at the start of a run holds for the rest of it."""
    if not folder.has_progress:
        return request
    earlier = read_config(folder).trainer
    trainer = request.config.trainer.deciding(threads=earlier.threads, precision=earlier.precision)
    return replace(request, config=request.config.updated(trainer=trainer))


def prepare_task(setup: Setup, *, fresh: bool) -> Task:
    """Build the run's task. Whatever it cannot do with this config is refused here, before the run starts."""
    config = setup.config
    feed = setup.feed
    classes = feed.data.classes
    task = build_task(config, classes, feed.shape, setup.facts, fresh=fresh, load_teacher=load_teacher)
    check_model_fits(task, config, feed)
    if config.trainer.trains:
        batches_per_epoch = len(task.stream(feed.throughout(world=config.trainer.devices)))
    elif config.init_from is not None:
        check_head_is_trained(task, config.init_from, classes, setup.facts)
    elif head_ids(config) is None and not getattr(task.model, "knows_classes", False):
        log.warning("trainer.epochs=0 scores weights of which some or all have never been trained.")
    check_settings_fit(task, config, feed, build_callbacks(config).values())
    settle_monitor(config, task)
    build_loggers(config)
    if fresh:
        refuse_learnt_images(setup)
        check_loss_is_used(task, feed)
        check_outputs_fit(task, feed)
        check_metrics_are_scored(task, config, feed)
    require_direction(task, is_new=fresh and not setup.is_stored)
    if config.trainer.trains and config.schedule.is_scheduler:
        _try_scheduler(setup, task, batches_per_epoch)
    return task


def _try_scheduler(setup: Setup, task: Task, batches_per_epoch: int) -> None:
    for optimizer in build_optimizers(setup.config, task).values():
        if metric := build_rates(setup.config, task, optimizer, batches_per_epoch).watches:
            check_watched_metric(task, metric, setup.feed)


def record_start(request: Request, setup: Setup, task: Task, folder: RunFolder) -> None:
    trainer = setup.config.trainer
    feed = setup.feed
    resuming = folder.has_progress
    targets = setup.config.targets()
    threads = int(trainer.threads)
    here = environment(trainer.device, threads, trainer.devices, targets, request.code, feed.fingerprint)
    if resuming:
        _record_resumption(folder, here)
    else:
        provenance = request.provenance().updated(environment=here, git=git_state(), resumed=[])
        folder.write_provenance(_with_data(provenance, feed))
        write_config(setup.config, folder)
        record_learnt(setup, folder)
    folder.update_result(
        status="running",
        error=None,
        counts=feed.data.counts,
        classes=list(feed.data.classes),
        monitor=Monitor(metric=task.monitor, higher_is_better=bool(task.higher_is_better)),
        directions={name: metric.higher_is_better for name, metric in task.chosen_metrics.items()},
        facts=setup.facts,
        table=feed.data.table,
        input=setup.input,
    )
    _store_code(request.code, folder, resuming)


def _record_resumption(folder: RunFolder, here: Environment) -> None:
    provenance = folder.provenance()
    changed = changed_facts(provenance.environment.model_dump(), here.model_dump())
    if changed:
        log.warning(f"The run began under other conditions, so its last bits may differ:{indented(changed)}")
    resumed = [*provenance.resumed, Resumption(at=now(), differences=changed)]
    folder.write_provenance(provenance.updated(resumed=resumed))


def _with_data(provenance: Provenance, feed: Feed) -> Provenance:
    sets = {"": feed.data} | {f"sets.{name}: ": own.data for name, own in feed.sets.items()}
    return provenance.updated(
        unsplit_data=feed.unsplit_fingerprint,
        skipped_files={file: why for data in sets.values() for file, why in data.skipped.items()},
        excluded_files=feed.data.excluded,
        left_out={whose + image: why for whose, data in sets.items() for image, why in data.left_out.items()},
    )


def _store_code(code: Snapshot, folder: RunFolder, resuming: bool) -> None:
    # A kill may have fallen between setting the old code aside and storing the new.
    was_cut_short = any(folder.path.glob("code_until_step_*")) and not Snapshot.read(folder.code).files
    if (not resuming or was_cut_short) and code.folder != folder.code:
        code.write(folder.code)
    for file, source in code.files.items():
        if file.startswith("__main__/") and (reason := why_unwritable(source.text)):
            log.warning(f"No other process will be able to resume or evaluate this run. {reason}")
