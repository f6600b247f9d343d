"""Sharing one machine's cores and GPUs among the jobs that run on it together."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from visionrig.config.compose import Request
from visionrig.processes import usable_cores


def default_jobs(device: str, devices: int) -> int:
    """One job for each GPU, or else for each core; fewer if a job has several ranks."""
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    return max(1, (gpus or usable_cores()) // devices)


@contextmanager
def on_free_gpus(request: Request, folder: Path, jobs: int) -> Iterator[str | None]:
    """Take GPUs that no other of the `jobs` has, as far as they go round. Yields the device, if it is one."""
    trainer, gpus = request.config["trainer"], torch.cuda.device_count()
    if jobs == 1 or gpus < 2 or trainer["device"] not in ("auto", "cuda"):
        yield None
        return
    with _free_slot(folder, jobs) as slot:
        own = [(slot * trainer["devices"] + rank) % gpus for rank in range(trainer["devices"])]
        if len(own) == 1:
            yield f"cuda:{own[0]}"
        else:
            with _showing_only(own, gpus):
                yield None


@contextmanager
def _free_slot(folder: Path, slots: int) -> Iterator[int]:
    for slot in cycle(range(slots)):
        lock = FileLock(folder / f".slot-{slot}")
        with suppress(Timeout):
            lock.acquire(timeout=0)
            break
        time.sleep(0.01)
    try:
        yield slot
    finally:
        lock.release()


@contextmanager
def _showing_only(own: list[int], gpus: int) -> Iterator[None]:
    """The ranks that this job starts number their GPUs from 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[gpu] for gpu in own)
    try:
        yield
    finally:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
