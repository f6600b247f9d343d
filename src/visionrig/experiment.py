"""A whole run, top to bottom: resolve the config, check the folder, train, score."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from signal import SIGINT, SIGTERM

from visionrig.build.feature_cache import build_feature_cache, start_vit_head
from visionrig.build.observers import build_callbacks, build_loggers
from visionrig.build.optimizers import build_optimizers, build_rates
from visionrig.build.setup import Setup, resolve
from visionrig.checks.settings import require_extras
from visionrig.checks.task import takes_channels_last
from visionrig.config.request import Request
from visionrig.data.loading.streams import NoBatches
from visionrig.distributed.coordinator import Checkpoint, Coordinator
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted
from visionrig.lifecycle.changes import accept_changes, choose_folder, refuse_changes
from visionrig.lifecycle.failure import recording_failure
from visionrig.lifecycle.start import prepare_task, record_start, with_earlier_choices
from visionrig.lifecycle.summary import Result, summarize
from visionrig.lifecycle.trackers import running_loggers, send_completed_run
from visionrig.lifecycle.trust import foreign_code
from visionrig.models.parameters import thawed
from visionrig.own_code.importing import Importer
from visionrig.randomness import forked_rng
from visionrig.runs import checkpoints
from visionrig.runs.folder import RunFolder
from visionrig.runs.logfile import LogFile
from visionrig.runs.writer import RunWriter
from visionrig.system.console import console_log, log
from visionrig.system.signals import Stop, never, stop_requests
from visionrig.tasks.task import Task
from visionrig.training.devices import log_device_notes, move_to_device, torch_settings
from visionrig.training.final_evaluation import final_evaluation
from visionrig.training.hooks import Hooks
from visionrig.training.loop import TrainingLoop
from visionrig.training.state import TrainState
from visionrig.training.waiting import loading_advice


def run(request: Request, path: Path, also_stop: Stop = never, *, is_chosen: bool = False) -> Result:
    """Start the run in `path`, or go on with the one that is there.

    A run stops and saves on a signal, or when `also_stop` returns a signal's number, as a sweep makes it do.
    After a change of code or data, it may go beside `path`, unless `choose_folder` has given that already.
    """
    with Importer(request.code).active(), Coordinator.joined(train_rank) as coordinator:
        if not coordinator.ranks.is_main:
            return coordinator.follow(request)
        require_extras(request.config)
        folder = RunFolder(path)
        if not is_chosen:
            request, folder = choose_folder(request, folder, coordinator.ranks)
        with folder.claimed(), LogFile() as logged:
            setup = resolve(with_earlier_choices(request, folder), coordinator.ranks)
            refuse_changes(request, setup, folder)
            if folder.is_completed:
                log.info(f"{folder.path} is already completed, so it is left alone.")
                accept_changes(request, setup, folder)
                with console_log(quiet=False):
                    send_completed_run(setup.config, folder)
                return coordinator.broadcast(summarize(folder))

            checkpoint = checkpoints.load_last(folder)
            task = prepare_task(setup, fresh=checkpoint is None)
            if checkpoint:  # Code that cannot take it must be refused before it replaces the stored code.
                checkpoints.load_weights(
                    task, checkpoint["weights"], "the checkpoint", "For new code, use on_change=retrain."
                )
            with (
                stop_requests() as signalled,
                recording_failure(folder, needs_trust=bool(foreign_code(setup.config))),
            ):
                accept_changes(request, setup, folder)
                record_start(request, setup, task, folder)
                logged.write_to(folder.path)
                if checkpoint is None and setup.config.init_from is not None:
                    checkpoints.save_initial(folder, task.state_dict())
                coordinator.start(setup, task, checkpoint, folder, lambda: signalled() or also_stop())

            result = coordinator.broadcast(summarize(folder))
    if signalled() in (SIGINT, SIGTERM):  # It came too late to stop this run, but a sweep must not go on.
        raise Interrupted(signalled())
    return result


def train_rank(
    setup: Setup, task: Task, checkpoint: Checkpoint, folder: RunFolder | None, ranks: Ranks, stop: Stop
) -> None:
    """What every rank does. Only the main one has the folder."""
    config = setup.config
    trainer = config.trainer
    device = ranks.device(trainer.device)
    with ExitStack() as stack:
        stack.enter_context(torch_settings(device, int(trainer.threads), trainer.deterministic))
        stack.enter_context(forked_rng())
        feed = setup.feed_for(ranks, device)
        move_to_device(task, device, takes_channels_last(task, config, feed.shape))
        began = time.monotonic()
        features = build_feature_cache(config, task, feed)
        if checkpoint is None and trainer.trains and ranks.is_main:
            start_vit_head(config, task, feed.throughout(world=1), features)
            task.initialize(feed.throughout(world=1), from_scratch=config.init_from is None)
        initializing = time.monotonic() - began

        callbacks = build_callbacks(config)
        trained = sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad)
        # A callback may unfreeze any parameter later, so the optimiser and DDP must then know them all.
        with thawed(task.model.parameters() if callbacks else ()):
            state = TrainState(task, build_optimizers(config, task), trainer, device, ranks)
        stream = task.stream(feed) if trainer.trains else NoBatches()
        state.rates = [build_rates(config, task, own, len(stream)) for own in state.optimizers.values()]
        hooks = stack.enter_context(closing(Hooks(callbacks, state, folder.path if folder else None)))
        state.progress.seconds = initializing
        if checkpoint:
            state.load_state_dict(checkpoint)
            hooks.load_state_dict(checkpoint)

        writer = None
        if folder:
            loggers = stack.enter_context(running_loggers(build_loggers(config), folder))
            writer = stack.enter_context(closing(RunWriter(folder, loggers, state.progress.closed)))
        validation = task.evaluation(feed, "val")
        loop = TrainingLoop(
            state,
            hooks,
            stream=features.for_training(stream) if features else stream,
            validation=list(map(features.for_training, validation)) if features else validation,
            writer=writer,
            stop=stop,
            seed=config.seed,
            loading_advice=loading_advice(feed),
            saves_each_validation=not (features or task.traits.learns_from_features),
        )
        resuming = f"; resuming after step {state.progress.step:,}" if checkpoint else ""
        log.info(
            f"training: {trained:,} parameters, "
            f"{loop.total_steps:,} steps, {trainer.precision} on {trainer.devices} × {trainer.device}, "
            f"{trainer.threads} threads{resuming}"
        )
        log_device_notes(task, device, trainer)
        loop.fit()

        from visionrig.reports.run_page import write_run_page  # The first step need not wait for SciPy.

        final_evaluation(loop, feed, features, write_run_page)
