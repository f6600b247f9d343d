"""Sharing one machine's cores and GPUs among the jobs that run on it together."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from visionrig.config.request import Request
from visionrig.system.processes import usable_cores
from visionrig.training.devices import gpus

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# A process keeps some memory on every GPU that it has ever used, so its next job asks for the same ones.
_used_before: set[int] = set()


def count_parallel_jobs(wanted: int | str, requests: Sequence[Request], most: int) -> int:
    """`auto` is one job for each GPU, or else for each core; fewer if a job has several ranks.

    The cores are divided by the result, so it is no more than the `most` jobs that can run together.
    """
    if isinstance(wanted, str):
        places = gpus().count if any(map(_takes_any_gpu, requests)) else 0
        wanted = (places or usable_cores()) // max(request.config.trainer.devices for request in requests)
    return max(1, min(wanted, most))


@contextmanager
def on_free_gpus(request: Request, folder: Path, jobs: int) -> Iterator[str | None]:
    """Take GPUs that no other of the `jobs` has, as far as they go round. Yields the device, if it is one."""
    wanted = request.config.trainer.devices
    if jobs == 1 or not _takes_any_gpu(request) or wanted >= gpus().count:
        yield None
        return
    with ExitStack() as stack:
        own = _take_least_busy(folder, wanted, stack)
        if wanted > 1:
            # The job's ranks number their GPUs from 0. This process has started CUDA to count the GPUs, so
            # it goes on seeing them all, as its next job needs.
            visible = os.environ.get(_VISIBLE, ",".join(map(str, range(gpus().count))))
            stack.callback(os.environ.update, {_VISIBLE: visible})
            os.environ[_VISIBLE] = ",".join(visible.split(",")[gpu] for gpu in own)
        yield f"cuda:{own[0]}" if wanted == 1 else None


def _takes_any_gpu(request: Request) -> bool:
    return request.config.trainer.device in ("auto", "cuda")


def _take_least_busy(folder: Path, wanted: int, locks: ExitStack) -> list[int]:
    """A job on a GPU holds one of its seats. No second seat is taken while any GPU has its first one free."""
    order = sorted(range(gpus().count), key=lambda gpu: gpu not in _used_before)
    seats = ((gpu, seat) for seat in count() for gpu in order)
    own: list[int] = []
    while len(own) < wanted:
        gpu, seat = next(seats)
        if gpu not in own:
            with suppress(Timeout):
                locks.enter_context(FileLock(folder / f".gpu-{gpu}-{seat}", timeout=0))
                own.append(gpu)
    _used_before.update(own)
    return own
