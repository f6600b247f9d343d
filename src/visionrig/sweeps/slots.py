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

# A process keeps some memory on every GPU that it has ever used, so its next job asks for the same ones.
_used_before: set[int] = set()


def jobs_at_once(wanted: int | str, requests: Sequence[Request], most: int) -> int:
    """`auto` is one job for each GPU, or else for each core; fewer if a job has several ranks.

    The cores are divided by the result, so it is no more than the `most` jobs that can run together.
    """
    if isinstance(wanted, str):
        places = gpus().count if any(map(_takes_any_gpu, requests)) else 0
        wanted = (places or usable_cores()) // max(each.config.trainer.devices for each in requests)
    return max(1, min(wanted, most))


@contextmanager
def on_free_gpus(request: Request, folder: Path, jobs: int) -> Iterator[str | None]:
    """Take GPUs that no other of the `jobs` has, as far as they go round. Yields the device, if it is one."""
    wanted = request.config.trainer.devices
    if jobs == 1 or not _takes_any_gpu(request) or wanted >= gpus().count:
        yield None
        return
    with _least_busy(folder, wanted) as own:
        if wanted == 1:
            yield f"cuda:{own[0]}"
        else:
            with _showing_only(own):
                yield None


def _takes_any_gpu(request: Request) -> bool:
    return request.config.trainer.device in ("auto", "cuda")


@contextmanager
def _least_busy(folder: Path, wanted: int) -> Iterator[list[int]]:
    """A job on a GPU holds one of its seats. No second seat is taken while any GPU has its first one free."""
    order = sorted(range(gpus().count), key=lambda gpu: gpu not in _used_before)
    seats = ((gpu, seat) for seat in count() for gpu in order)
    own: list[int] = []
    with ExitStack() as locks:
        while len(own) < wanted:
            gpu, seat = next(seats)
            if gpu not in own:
                with suppress(Timeout):
                    locks.enter_context(FileLock(folder / f".gpu-{gpu}-{seat}", timeout=0))
                    own.append(gpu)
        _used_before.update(own)
        yield own


@contextmanager
def _showing_only(own: list[int]) -> Iterator[None]:
    """The ranks that this job starts number their GPUs from 0.

    This process has started CUDA to count the GPUs, so it goes on seeing them all, as its next job needs.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus().count))))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[gpu] for gpu in own)
    try:
        yield
    finally:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
