"""The three ways in which a run gets its ranks: it is alone, it spawns them, or torchrun has started them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist

from visionrig.build.setup import Setup, resolve
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.distributed.ranks import Ranks
from visionrig.distributed.spawn import spawn
from visionrig.errors import UserError
from visionrig.lifecycle.start import prepare_task
from visionrig.lifecycle.summary import Result
from visionrig.own_code.importing import Importer
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs import checkpoints
from visionrig.runs.folder import RunFolder
from visionrig.runs.logfile import LogFile
from visionrig.system.console import console_log
from visionrig.system.signals import Stop, stop_requests
from visionrig.tasks.task import Task

Checkpoint = dict[str, Any] | None
Train = Callable[[Setup, Task, Checkpoint, RunFolder | None, Ranks, Stop], None]

# Checking a large set for the first time can take hours. A rank that dies is noticed at once all the same.
_SETUP_TIMEOUT = timedelta(days=30)


class Coordinator:
    """Calls `train` on every rank. Only the main one reads the run's folder and decides what to do."""

    def __init__(self, train: Train, ranks: Ranks) -> None:
        self._train = train
        self.ranks = ranks
        self.started = False
        self._waiting_room: Any = None
        if ranks.world > 1:
            self._waiting_room = dist.new_group(backend="gloo", timeout=_SETUP_TIMEOUT)

    @classmethod
    @contextmanager
    def joined(cls, train: Train) -> Iterator["Coordinator"]:
        """Meet torchrun's other ranks, if there are any. They hear of a refusal before the start, too."""
        ranks = Ranks.of_torchrun()
        with ranks.joined():
            coordinator = cls(train, ranks)
            try:
                yield coordinator
            except UserError as refusal:
                if ranks.is_main and not coordinator.started:
                    coordinator.broadcast(refusal)
                raise

    def start(self, setup: Setup, task: Task, checkpoint: Checkpoint, folder: RunFolder, stop: Stop) -> None:
        """Train on all ranks, and return when they are done."""
        self.started = True
        trainer = setup.config.trainer
        if trainer.devices > self.ranks.world:
            spawn(partial(_spawned_rank, self._train, setup.config, folder), trainer.devices, stop)
        else:
            self.broadcast((setup.feed.fingerprint, trainer, checkpoint))
            self._wait_until_ready(None)
            self._train(setup, task, checkpoint, folder, self.ranks, stop)

    def follow(self, request: Request) -> Result:
        """All that one of torchrun's other ranks does. It reads its own copy of the data."""
        with console_log(muted=True):
            message = self.broadcast(None)
            if isinstance(message, UserError):
                raise self._once_on_each_machine(message)
            if isinstance(message, Result):  # The run was already completed.
                return message
            fingerprint, trainer, checkpoint = message
            refusal = None
            try:
                config = request.config.updated(trainer=trainer)
                setup = resolve(replace(request, config=config), self.ranks)
                if setup.feed.fingerprint != fingerprint:
                    raise UserError("It has other data than rank 0. Every machine needs the same files.")
                task = prepare_task(setup, fresh=False)
            except UserError as error:
                refusal = UserError(f"On rank {self.ranks.rank}: {error}")
            self._wait_until_ready(refusal)
            with stop_requests() as stop:
                self._train(setup, task, checkpoint, None, self.ranks, stop)
            return self.broadcast(None)

    def broadcast(self, message: Any) -> Any:
        """Every rank gets the main rank's message, however long that takes to come."""
        messages = [message]
        if self._waiting_room:
            dist.broadcast_object_list(messages, 0, self._waiting_room)
        return messages[0]

    def _wait_until_ready(self, refusal: UserError | None) -> None:
        refusals = [refusal] * self.ranks.world
        if self._waiting_room:
            dist.all_gather_object(refusals, refusal, self._waiting_room)
        if first := next(filter(None, refusals), None):
            raise self._once_on_each_machine(first)

    def _once_on_each_machine(self, refusal: UserError) -> BaseException:
        return refusal if self.ranks.local_rank == 0 else SystemExit(1)


def _spawned_rank(train: Train, config: Config, folder: RunFolder, ranks: Ranks, stop: Stop) -> None:
    """A rank that `trainer.devices` started. Its parent holds the folder, and has logged what was decided."""
    with Importer(Snapshot.read(folder.code)).active():
        with console_log(muted=True):
            setup = resolve(Request(config), ranks)
            checkpoint = checkpoints.load_last(folder)
            task = prepare_task(setup, fresh=ranks.is_main and checkpoint is None)
        with console_log(muted=not ranks.is_main), LogFile() as logged:
            if ranks.is_main:
                logged.write_to(folder.path)
            train(setup, task, checkpoint, folder if ranks.is_main else None, ranks, stop)
