"""Turning a signal into a request that the loop answers between two steps, when its state is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from visionrig.errors import Interrupted
from visionrig.system.processes import exit_at_once

Stop = Callable[[], int]  # the number of the signal that asked for a stop, or 0

_PREEMPTION = getattr(signal, "SIGUSR2", None)  # submitit's warning that a job is about to be ended


def never() -> int:
    return 0


@contextmanager
def stop_requests(on_request: Callable[[], None] | None = None) -> Iterator[Stop]:
    """Catch Ctrl-C and SIGTERM; a second Ctrl-C exits at once.

    Under submitit, the pre-emption warning is caught instead of SIGTERM (which it ignores on purpose).
    Its own handler, which requeues the job, is called once the run has saved and stopped.
    """
    received = 0

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal received
        if received and number == signal.SIGINT:
            exit_at_once(128 + number)
        received = received or number
        if on_request:
            on_request()

    requeue = _PREEMPTION and signal.getsignal(_PREEMPTION)
    numbers = [signal.SIGINT, _PREEMPTION if _PREEMPTION and callable(requeue) else signal.SIGTERM]
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if in_main_thread}
    try:
        yield lambda: received
    except Interrupted as interruption:
        if interruption.signal == _PREEMPTION and callable(requeue):
            requeue(interruption.signal, None)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
