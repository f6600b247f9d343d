"""Starting a run's ranks on this machine, and seeing that none is left waiting for a dead one."""

import math
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted, UserError
from visionrig.system.processes import die_with_parent, how_it_died, process_context, signals_held_back
from visionrig.system.signals import Stop

Work = Callable[[Ranks, Stop], None]

_GRACE_SECONDS = 2.0


class RankFailed(Exception):
    """Carries the traceback of an exception in a rank's process."""


def spawn(work: Work, world: int, stop: Stop) -> None:
    """Run `work` on each rank, and raise what the first one to fail raised. Signals come here alone."""
    context = process_context("spawn")
    signalled = context.RawValue("i", 0)
    processes = []
    waiting = {}
    with tempfile.TemporaryDirectory(prefix="visionrig-") as scratch:
        try:
            with signals_held_back():
                for rank in range(world):
                    receiver, sender = context.Pipe(duplex=False)
                    arguments = work, Ranks(rank, world, rank, world), Path(scratch), signalled, sender
                    process = context.Process(target=_rank_main, args=arguments)
                    process.start()
                    sender.close()
                    processes.append(process)
                    waiting[receiver] = rank
            suspect = None
            deadline = math.inf
            while waiting and time.monotonic() < deadline:
                signalled.value = stop()
                ready = wait(list(waiting), timeout=0.05)
                for receiver in [pipe for pipe in waiting if pipe in ready]:
                    rank = waiting.pop(receiver)
                    # A death or a refusal is the cause. The others' broken connections follow from it, but
                    # word of those can arrive a moment sooner.
                    error = _outcome(receiver, rank, processes[rank])
                    if isinstance(error, RankFailed):
                        suspect = suspect or error
                        deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
                    elif error:
                        raise error
            if suspect:
                raise suspect
        finally:
            for process in processes:
                process.kill()
                process.join()


def _outcome(receiver: Connection, rank: int, process: Any) -> BaseException | None:
    with receiver:
        try:
            return receiver.recv()
        except EOFError:
            process.join()
    return UserError(f"Rank {rank} {how_it_died(process.exitcode)}. The run can be resumed.")


def _rank_main(work: Work, ranks: Ranks, scratch: Path, signalled: Any, sender: Connection) -> None:
    die_with_parent()
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    if loopback:
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    with ranks.joined(scratch / "store"):
        try:
            work(ranks, lambda: signalled.value)
            sender.send(None)
        except (UserError, Interrupted, OSError) as error:
            sender.send(error)
        except Exception as error:
            cause = f"rank {ranks.rank}: {type(error).__name__}: {error}"
            sender.send(RankFailed(f"{cause}\n{traceback.format_exc()}"))
        # The parent ends this process. Leaving first would break the others' connections, and hide the cause.
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
