"""Running jobs in a process of their own, so that a segfault or a kill for lack of memory ends only one job.

The process takes job after job, and is replaced when one fails. On Linux, a host that has imported torch, and
has done nothing else, forks each replacement in an instant. Elsewhere a replacement imports torch anew.
"""

import ctypes
import faulthandler
import mmap
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import cloudpickle

from visionrig.system.console import relay_lines, say
from visionrig.system.processes import (
    die_with_parent,
    exit_at_once,
    how_it_died,
    leave_stopping_to_parent,
    long_imports,
    process_context,
    script_hidden,
    signals_held_back,
    start_method,
)

Tell = Callable[[Any], None]  # gives the caller a note that outlives the job's process
_WAITING, _BUSY, _DISMISSED = range(3)


class Died(Exception):
    def __init__(self, status: int, note: Any) -> None:
        super().__init__(f"Its process {how_it_died(status)}.")
        self.note = note


class JobProcess:
    _ending: Finalize | None = None

    def start(self) -> None:
        """Call this early to have the imports done before the first job, which would otherwise call it."""
        context = process_context("spawn")
        self._connection, theirs = context.Pipe()
        self._host = context.Process(target=_host, args=(theirs,))
        self._has_worked = False
        with script_hidden(), signals_held_back():
            self._host.start()
        theirs.close()
        self._ending = Finalize(None, self._end, exitpriority=1)  # At exit, Python would wait for ever.

    def close(self) -> None:
        if self._ending:
            self._ending()
        self._ending = None

    def call(self, job: Callable[[Tell], Any]) -> Any:
        """What the job returns or raises there, with this process's folder, environment and import path."""
        if not self._ending:
            self.start()
        # A notebook, or a program that has redirected its output, would not see what another process prints.
        relays = sys.stdout is not sys.__stdout__
        self._has_worked = True
        note = None
        try:
            order = cloudpickle.dumps(job), Path.cwd(), dict(os.environ), sys.path, sys.argv, relays
            self._connection.send(order)
            while True:
                kind, content = self._connection.recv()
                if kind == "note":
                    note = content
                elif kind == "text":
                    say(*content)
                else:
                    break
        except (EOFError, ConnectionError):
            self.close()
            kind, content = "died", self._host.exitcode
        if kind == "returned":
            return content
        if start_method() != "fork":
            self.close()
        raise Died(content, note) if kind == "died" else content

    def _end(self) -> None:
        if self._has_worked:  # It may have something to clean up, so it is asked first.
            with suppress(OSError):
                self._connection.send(None)
            self._host.join(10)
        self._host.kill()
        self._host.join()
        self._connection.close()


def _host(connection: Connection) -> None:
    die_with_parent()
    leave_stopping_to_parent()
    # If an import asked CUDA itself for the number of GPUs, no forked process could use them.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    with long_imports():
        import_module("visionrig.sweeps.job")
    state = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))  # It is shared with the processes that are forked.
    if start_method() != "fork":
        _serve(connection, state)
        return
    while state.value != _DISMISSED:
        state.value = _WAITING
        server = process_context("fork").Process(target=_serve, args=(connection, state))
        server.start()
        server.join()
        if state.value == _BUSY:
            connection.send(("died", server.exitcode))


def _serve(connection: Connection, state: ctypes.c_int) -> None:
    die_with_parent()
    with suppress(OSError):
        sys.stdin = os.fdopen(0, closefd=False)  # A debugger needs it, and multiprocessing has closed it.
        faulthandler.enable(2)  # A segfault then shows its line of Python.
    while connection.poll(None):
        state.value = _BUSY
        order = connection.recv()
        if order is None:
            state.value = _DISMISSED
            return
        outcome = _carry_out(connection, order)
        sys.stdout.flush()
        connection.send(outcome)
        state.value = _WAITING
        if outcome[0] == "raised":  # After an error on a GPU, every later job in this process would fail.
            exit_at_once(1)


def _carry_out(connection: Connection, order: tuple) -> tuple[str, Any]:
    job, folder, environment, sys.path[:], sys.argv, relays = order
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    relay_lines((lambda *line: connection.send(("text", line))) if relays else None)
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Reading a large set can be cut short.
        return "returned", cloudpickle.loads(job)(lambda note: connection.send(("note", note)))
    except BaseException as error:
        return "raised", error
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
