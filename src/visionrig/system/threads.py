"""Work on many images at once. Their decoders run without holding the interpreter's lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import Any, TypeVar

import torch

from visionrig.system.console import progress_bar
from visionrig.system.processes import usable_cores

T = TypeVar("T")


def in_threads(title: str, work: Callable[[int], T], count: int, first: int = 0) -> Iterator[T]:
    """`work(first)` to `work(count - 1)`, in order, with a progress bar."""
    threads = usable_cores()
    with ThreadPoolExecutor(threads) as pool, progress_bar(title, count, first) as advance:
        for start in range(first, count, 32 * threads):  # a window at a time, so that memory stays flat
            rows = range(start, min(start + 32 * threads, count))
            yield from pool.map(work, rows)
            advance(len(rows))


def map_in_threads(work: Callable[..., T], *arguments: Iterable[Any], threads: int) -> list[T]:
    """For one batch after another. The threads are kept between calls."""
    return list((_pool(threads, os.getpid()).map if threads > 1 else map)(work, *arguments))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process inherits its parent's pools, but none of their threads.

    A thread that ran torch on several cores would start OpenMP threads of its own. With more of those than
    cores, OpenMP sleeps after every operation, and a small model's step then takes half as long again.
    """
    pool, all_have_started = ThreadPoolExecutor(threads), Barrier(threads)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call sets its count, and would undo the next line.
        torch.set_num_threads(1)
        all_have_started.wait()

    usual = torch.get_num_threads()
    list(pool.map(keep_to_one_core, range(threads)))
    torch.set_num_threads(usual)  # for the threads that start later
    return pool
