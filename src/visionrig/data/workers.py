"""Per-image work, done ahead in worker processes, or here if there are none."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from visionrig.errors import UserError
from visionrig.processes import die_with_parent

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_workers(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int, pin_memory: bool
) -> Iterator[tuple[Job, Result]]:
    done = DataLoader(
        _Work(work),
        sampler=jobs,
        batch_size=None,
        collate_fn=_as_it_is,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_start_worker,
        multiprocessing_context=("fork" if sys.platform == "linux" else "spawn") if workers else None,
        generator=torch.Generator(),  # or it would draw from the global one
    )
    for job, result in done:
        if isinstance(result, UserError):
            raise result
        yield job, result


@dataclass(frozen=True)
class _Work(Dataset):
    work: Callable[[Any], Any]

    def __getitem__(self, job: Any) -> tuple[Any, Any]:
        try:
            return job, self.work(job)
        except UserError as error:
            return job, error  # were it raised, DataLoader would put a traceback in its message


def _as_it_is(item: Any) -> Any:
    return item


def _start_worker(number: int) -> None:
    """A signal to the whole process group is the trainer's to answer: it needs its workers until then."""
    die_with_parent()
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
