"""This process's share of the machine, and the life of its children."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import resource_tracker
from types import ModuleType
from typing import Any

import psutil

_WATCH_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def usable_cores() -> int:
    """The physical cores that this process may use, within its affinity and any container's quota."""
    from joblib import cpu_count

    allowed = cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def start_method() -> str:
    """The variable lets the tests take on Linux the path that the other systems take."""
    return os.environ.get("VISIONRIG_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")


def process_context(method: str) -> Any:
    """multiprocessing's context for this start method, also inside one of joblib's workers."""
    # A spawned child is told its parent's default method, and has never heard of joblib's.
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        multiprocessing.set_start_method("spawn", force=True)
    return multiprocessing.get_context(method)


@contextmanager
def script_hidden() -> Iterator[None]:
    """A process that is spawned would run the user's script again, unless it is started inside."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


@contextmanager
def signals_held_back() -> Iterator[None]:
    """Processes that are started inside never see a request to stop, not even while they import."""
    if sys.platform == "win32":
        # Children inherit this setting. A Ctrl-C in the moment that it lasts is lost.
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)
        try:
            yield
        finally:
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    else:
        # Children inherit the mask, and this process gets its signals afterwards.
        resource_tracker.ensure_running()  # Starting it later would unblock them.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2))
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_stopping_to_parent() -> None:
    """Ignore requests to stop until some handler is set. They are no longer held back after that."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    else:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))


def how_it_died(status: int) -> str:
    """From the exit code that multiprocessing gives."""
    with suppress(ValueError):
        name = signal.Signals(-status).name
        return f"died ({name}){', perhaps for lack of memory' if name == 'SIGKILL' else ''}"
    return f"died (status {status})"


def die_with_parent() -> None:
    """End this process when its parent goes, however that happens."""
    parent = multiprocessing.parent_process()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if parent and os.getppid() != parent.pid:  # it went before that, so no signal will come
            os.kill(os.getpid(), signal.SIGKILL)
    elif parent:
        _watch_parent(parent.pid)


@cache
def _watch_parent(pid: int) -> None:
    """Only Linux tells a process of its parent's death. Elsewhere a thread looks out for it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        exit_at_once(1)

    threading.Thread(target=watch, daemon=True).start()


def exit_at_once(status: int) -> None:
    """Exit without any clean-up, leaving no child behind."""
    kill_children(os.getpid())
    os._exit(status)


def kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


@contextmanager
def long_imports() -> Iterator[None]:
    """Hydra and torch make a million objects that never die, which the collector would walk many times."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release_freed_memory() -> None:
    """After a large image, whose memory glibc would otherwise keep for each thread that has held one."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the kernel, only to fault them in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
