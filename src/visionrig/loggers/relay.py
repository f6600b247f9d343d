"""The process of a `Tracker`. It reads a client and then calls from its input, and makes those calls."""

import pickle
import sys
import threading
from pathlib import Path
from textwrap import shorten
from typing import Any

from visionrig.system.processes import exit_at_once
from visionrig.system.storage import write_text

_RETRY_SECONDS = 20


class Relay:
    def __init__(self) -> None:
        self._client = pickle.load(sys.stdin.buffer)
        self._calls: list[tuple[Any, ...]] = []
        self._news, self._closing = threading.Condition(), threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        while True:
            try:
                call = pickle.load(sys.stdin.buffer)
            except (EOFError, pickle.UnpicklingError):
                # The run was killed, and its resume must not find this process still at work.
                exit_at_once(1)
            with self._news:
                self._calls.append(call)
                self._news.notify()
            if call[0] == "close":
                self._closing.set()

    def run(self, trouble: Path, place: Path) -> bool:
        """After a failure it begins again with the first call, and the client skips what has arrived."""
        while True:
            is_last_try = self._closing.is_set()
            try:
                self._deliver()
                write_text(place, self._client.place)
                return True
            except Exception as error:
                write_text(trouble, _cause(error))
            if is_last_try:
                return False
            self._closing.wait(_RETRY_SECONDS)

    def _deliver(self) -> None:
        done, method = 0, ""
        while method != "close":
            with self._news:
                while done == len(self._calls):
                    self._news.wait()
                (method, *arguments), done = self._calls[done], done + 1
                while method == "log" and done < len(self._calls) and self._calls[done][0] == "log":
                    arguments, done = [[*arguments[0], *self._calls[done][1]]], done + 1
            getattr(self._client, method)(*arguments)


def _cause(error: BaseException) -> str:
    """The libraries wrap a refused connection in several errors, each with a long text."""
    root = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    error = root if isinstance(root, OSError) else error
    return shorten(f"{type(error).__name__}: {error}".strip().partition("\n")[0], 600).rstrip(". ")


if __name__ == "__main__":
    exit_at_once(0 if Relay().run(*map(Path, sys.argv[1:])) else 1)
