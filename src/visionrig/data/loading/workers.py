"""Per-image work, done ahead in worker processes, or here if there are none.

Linux forks workers in an instant, and they inherit their work. macOS and Windows spawn them, which takes
seconds, so there they are kept from one pass to the next, and are handed each pass's work in a file.
"""

import atexit
import pickle
import signal
import sys
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from shutil import disk_usage
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from visionrig.errors import UserError
from visionrig.system.processes import (
    die_with_parent,
    process_context,
    script_hidden,
    signals_held_back,
    start_method,
)

Job = TypeVar("Job")
Result = TypeVar("Result")

_SHARED = Path("/dev/shm")
_LEAST_SHARED = 2 << 30  # bytes


class WorkerPool:
    """The workers of a run's loaders. They end when the pool is dropped."""

    def __init__(self) -> None:
        self._idle: dict[tuple[int, bool], list[_Team]] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return WorkerPool, ()

    def map(
        self, work: Callable[[Job], Result], jobs: Iterable[Job], workers: int, pin_memory: bool
    ) -> Generator[tuple[Job, Result], None, None]:
        """Each job with its result, in order."""
        if not workers or start_method() == "fork":
            yield from _Team(workers, pin_memory, work).results(None, jobs)
            return
        idle = self._idle.setdefault((workers, pin_memory), [])
        with tempfile.TemporaryDirectory(prefix="visionrig-", ignore_cleanup_errors=True) as scratch:
            file = Path(scratch, "work")
            write_work(work, file)
            team = idle.pop() if idle else _Team(workers, pin_memory)
            try:
                yield from team.results(file, jobs)
            except GeneratorExit:  # The pass was cut short, which leaves the team as good as new.
                idle.append(team)
                raise
            idle.append(team)


class _Team:
    """One `DataLoader`'s workers. They do the `work` that they start with, or else what a file holds."""

    def __init__(self, workers: int, pin_memory: bool, work: Callable[[Any], Any] | None = None) -> None:
        self._orders = _Orders()
        self._pass = iter(())
        self._loader = DataLoader(
            _Work(work, through_pipe=workers > 0 and _lacks_shared_memory()),
            sampler=self._orders,
            batch_size=None,
            collate_fn=_leave_uncollated,
            num_workers=workers,
            pin_memory=pin_memory,
            worker_init_fn=_start_worker,
            multiprocessing_context=process_context(start_method()) if workers else None,
            persistent_workers=work is None,
            generator=torch.Generator(),  # Without one, it would draw from the global generator.
        )
        self._must_start = workers > 0
        _teams.add(self)
        # The latest handler runs first, and a child process of Python 3.13 forgets those of its parent.
        atexit.unregister(_disband_all)
        atexit.register(_disband_all)

    def results(self, file: Path | None, jobs: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        self._orders.pending = orders = ((file, job) for job in jobs)
        with _starting() if self._must_start else nullcontext():
            self._pass = iter(self._loader)
        self._must_start = False
        with closing(orders):  # The jobs refer to the pool, which an idle team must not keep alive.
            while done := next(self._pass, None):
                job, result = done
                if isinstance(result, UserError):
                    raise result
                yield job, pickle.loads(result.pickled) if isinstance(result, _Piped) else result

    def disband(self) -> None:
        """Dropping a `DataLoader` and its iterator is the public way to end their workers."""
        self._pass = iter(())
        del self._loader


_teams: weakref.WeakSet[_Team] = weakref.WeakSet()


def _disband_all() -> None:
    """Python would end the remaining workers with SIGTERM, which they ignore, and wait for them for ever."""
    for team in list(_teams):
        team.disband()


class _Orders:
    """A sampler whose contents can be changed between two passes."""

    pending: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.pending)


def _lacks_shared_memory() -> bool:
    """Workers hand their tensors over in /dev/shm, of which Docker gives a container only 64 MB."""
    return sys.platform == "linux" and (not _SHARED.is_dir() or disk_usage(_SHARED).free < _LEAST_SHARED)


@dataclass(frozen=True)
class _Piped:
    pickled: bytes


@dataclass(frozen=True)
class _Work(Dataset):
    inherited: Callable[[Any], Any] | None
    through_pipe: bool

    def __getitem__(self, order: tuple[Path | None, Any]) -> tuple[Any, Any]:
        file, job = order
        try:
            result = (self.inherited or read_work(file))(job)
            return job, _Piped(pickle.dumps(result)) if self.through_pipe else result
        except UserError as error:
            return job, error  # If it were raised, DataLoader would add a traceback to its message.


def _leave_uncollated(item: Any) -> Any:
    return item


@contextmanager
def _starting() -> Iterator[None]:
    with nullcontext() if start_method() == "fork" else script_hidden(), signals_held_back():
        yield


def _start_worker(number: int) -> None:
    """A signal to the whole process group is the trainer's to answer: it needs its workers until then."""
    die_with_parent()
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)


def write_work(work: object, path: Path) -> None:
    """Mapped arrays go by their file's name, so that all processes share one copy.

    What a script or a notebook defines goes by value, because a spawned process could not import it.
    """
    try:
        with path.open("wb") as file:
            _Pickler(file).dump(work)
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(
            f"The dataset or an aug step cannot be sent to the loader's workers: {error}. "
            "Let it open files and connections on first use, or set loader.workers=0."
        ) from None


@lru_cache(maxsize=1)
def read_work(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        mapped = _mapping_of(value) if isinstance(value, np.ndarray) and value.size else None
        if mapped is None or not value.flags.c_contiguous:
            return super().reducer_override(value)
        offset = mapped.offset + value.ctypes.data - mapped.ctypes.data
        return _map_again, (mapped.filename, value.dtype, offset, value.shape)


def _mapping_of(array: np.ndarray) -> np.memmap | None:
    """The read-only mapping of a file, if the array is a view of one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and array.filename and array.mode == "r" else None


def _map_again(file: str, dtype: np.dtype, offset: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.memmap(file, dtype, "r", offset, shape))
