"""A logger whose service may be down or slow, and which therefore works in a process of its own.

A thread would not do. The trackers' libraries draw from the global generators and take seconds to import,
and a request that hangs could not be ended.
"""

import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import Any

from visionrig.errors import shell_word
from visionrig.loggers.logger import Conclusion, LoggedRun, Logger, Row, Status
from visionrig.system.console import log
from visionrig.system.processes import exit_at_once, kill_children
from visionrig.system.storage import write_text

_RETRY_SECONDS = 20


class Tracker:
    """Passes each call on to `client`, in a process that runs a `_Relay`. It waits for that only in `close`.

    Once it has started, the client has a `place`, which tells the user where to find the run.
    """

    def __init__(self, title: str, client: Logger, timeout: float) -> None:
        self.title = title
        self.client = client
        self.timeout = timeout
        self.has_everything = False

    def start(self, run: LoggedRun) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="visionrig-", ignore_cleanup_errors=True)
        self._note = Path(self._scratch.name, "note")  # the cause of the last failure, or else the place
        self._run = run
        self._has_warned = False
        # -P keeps the working folder off the path, where a folder called wandb would hide the library.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(self._note)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=run.home if run.home and Path(run.home).is_dir() else None,
            start_new_session=True,  # Ctrl-C is the run's to answer.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._sender = ThreadPoolExecutor(1)  # A full pipe holds up this thread, and not the training.
        self._send(self.client)
        self._send(("start", run))

    def log(self, rows: Sequence[Row]) -> None:
        self._send(("log", rows))
        if not self._has_warned and self._note.exists():
            log.warning(f"{self.title} is not getting this run ({self._read_note()}). Training goes on.")
            self._has_warned = True

    def picture(self, file: Path, step: int) -> None:
        self._send(("picture", file, step))

    def finish(self, conclusion: Conclusion) -> None:
        self._send(("finish", conclusion))

    def close(self, status: Status) -> None:
        self._send(("close", status))
        try:
            self.has_everything = self._process.wait(self.timeout) == 0
            note = self._read_note()
        except subprocess.TimeoutExpired:
            note = f"it had not answered after {self.timeout:g} s"
        finally:
            if self._process.returncode is None:
                kill_children(self._process.pid)
                self._process.kill()
            self._process.wait()
            self._sender.shutdown(cancel_futures=True)
            assert self._process.stdin
            self._process.stdin.close()
            self._scratch.cleanup()
        if self.has_everything:
            log.info(f"{self.title}: {note}")
        else:
            resume = f"send the rest with: visionrig resume {shell_word(str(self._run.folder))}"
            log.warning(
                f"{self.title} did not get all of this run ({note}). Nothing is lost: once that is "
                f"mended, {resume if self._run.stores_logger else 'repeat this command.'}"
            )

    def _send(self, message: object) -> None:
        self._sender.submit(self._write, pickle.dumps(message))

    def _write(self, content: bytes) -> None:
        assert self._process.stdin
        while content:
            content = content[self._process.stdin.write(content) :]

    def _read_note(self) -> str:
        with suppress(OSError):
            return self._note.read_text("utf-8")
        return "its process ended"


def name_final_scores(conclusion: Conclusion) -> dict[str, float]:
    """`val/…` is a curve, which the best weights' scores must not be added to."""
    scores = {re.sub("^val/", "best_val/", name): value for name, value in conclusion.metrics.items()}
    return scores | {"best_step": conclusion.best_step}


def find_undecided(run: LoggedRun) -> list[str]:
    """The keys whose `auto` is left to validation, so that their values are known only at the end."""
    return [key for key, value in run.settings.items() if key.startswith("task.") and value == "auto"]


def name_final_settings(run: LoggedRun, conclusion: Conclusion) -> dict[str, Any]:
    """What validation has chosen, under `chosen.…`, and in the place of any `auto` that it has decided."""
    chosen = conclusion.chosen
    decided = {key: chosen.get(key.removeprefix("task."), "auto") for key in find_undecided(run)}
    return decided | {f"chosen.{name}": value for name, value in chosen.items()}


def without_credentials(text: str) -> str:
    """An address may hold them before its host, or in its query."""
    return re.sub(r"(?<=://)(?:[^/\s]*@)?([^?\s]*)\S*", r"\1", text)


class _Relay:
    """The tracker's process. It reads a client and then calls from its input, and makes those calls."""

    def __init__(self) -> None:
        self._client = pickle.load(sys.stdin.buffer)
        self._calls: list[tuple[Any, ...]] = []
        self._news = threading.Condition()
        self._closing = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                call = pickle.load(sys.stdin.buffer)
                with self._news:
                    self._calls.append(call)
                    self._news.notify()
                if call[0] == "close":
                    self._closing.set()
        exit_at_once(1)  # The run was killed, and its resume must not find this process still at work.

    def run(self, note: Path) -> None:
        """After a failure it begins again with the first call, and the client skips what has arrived."""
        while True:
            is_last_try = self._closing.is_set()
            try:
                self._deliver()
                write_text(note, self._client.place)
                exit_at_once(0)
            except Exception as error:
                write_text(note, _describe_cause(error))
            if is_last_try:
                exit_at_once(1)
            self._closing.wait(_RETRY_SECONDS)

    def _deliver(self) -> None:
        done = 0
        while not done or self._calls[done - 1][0] != "close":
            with self._news:
                while done == len(self._calls):
                    self._news.wait()
                waiting = self._calls[done:]
            done += len(waiting)
            for method, calls in groupby(waiting, key=lambda call: call[0]):
                if method == "log":  # Rows that have piled up go in one request.
                    self._client.log([row for _, rows in calls for row in rows])
                else:
                    for _, *arguments in calls:
                        getattr(self._client, method)(*arguments)


def _describe_cause(error: BaseException) -> str:
    """The libraries wrap a refused connection in several errors, each with a long text."""
    root = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    error = root if isinstance(root, OSError) else error
    line = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    return shorten(without_credentials(line), 600).rstrip(". ")


if __name__ == "__main__":
    _Relay().run(Path(sys.argv[1]))
