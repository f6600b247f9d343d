"""This process's share of the machine, and the life of its children."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import psutil

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def usable_cores() -> int:
    """The physical cores that this process may use, within its affinity and any container's quota."""
    from joblib import cpu_count

    allowed = cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent goes, however that happens."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        parent = multiprocessing.parent_process()
        if parent and os.getppid() != parent.pid:  # it went before that, so no signal will come
            os.kill(os.getpid(), signal.SIGKILL)


def exit_at_once(status: int) -> None:
    """Exit without any clean-up, leaving no child behind."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(status)


@contextmanager
def importing_torch() -> Iterator[None]:
    """Its imports make a million objects that never die, which the collector would walk again and again."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the kernel, only to fault them in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
