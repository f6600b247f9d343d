"""A logger whose service may be down or slow, and which therefore works in a process of its own.

A thread would not do. The trackers' libraries draw from the global generators and take seconds to import,
and a request that hangs could not be ended.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from visionrig.errors import shell_word
from visionrig.loggers.logger import LoggedRun, Logger, Row, Status
from visionrig.system.console import log
from visionrig.system.processes import kill_children


class Tracker:
    """Passes each call on to `client`, in the process that relay.py runs. It waits for it only in `close`.

    Once it has started, the client has a `place`, which tells the user where to find the run.
    """

    def __init__(self, title: str, client: Logger, timeout: float) -> None:
        self.title, self.client, self.timeout = title, client, timeout
        self.has_everything = False

    def start(self, run: LoggedRun) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="visionrig-", ignore_cleanup_errors=True)
        self._trouble, self._warned = Path(self._scratch.name, "trouble"), False
        self._place, self._run = Path(self._scratch.name, "place"), run
        # -P keeps the working folder off the path, where a folder called wandb would hide the library.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "visionrig.loggers.relay", str(self._trouble), str(self._place)],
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
        if not self._warned and self._trouble.exists():
            log.warning(f"{self.title} is not getting this run ({self._cause()}). Training goes on.")
            self._warned = True

    def picture(self, file: Path, step: int) -> None:
        self._send(("picture", file, step))

    def finish(self, metrics: Mapping[str, float], step: int) -> None:
        self._send(("finish", metrics, step))

    def close(self, status: Status) -> None:
        self._send(("close", status))
        try:
            self.has_everything = self._process.wait(self.timeout) == 0
            cause = self._cause()
            if self.has_everything:
                log.info(f"{self.title}: {self._place.read_text('utf-8')}")
        except subprocess.TimeoutExpired:
            cause = f"it had not answered after {self.timeout:g} s"
        finally:
            if self._process.returncode is None:
                kill_children(self._process.pid)
                self._process.kill()
            self._process.wait()
            self._sender.shutdown(cancel_futures=True)
            assert self._process.stdin
            self._process.stdin.close()
            self._scratch.cleanup()
        if not self.has_everything:
            resume = f"send the rest with: visionrig resume {shell_word(str(self._run.folder))}"
            log.warning(
                f"{self.title} did not get all of this run ({cause}). Nothing is lost: once that is "
                f"mended, {resume if self._run.stores_logger else 'repeat this command.'}"
            )

    def _send(self, message: object) -> None:
        self._sender.submit(self._write, pickle.dumps(message))

    def _write(self, content: bytes) -> None:
        assert self._process.stdin
        while content:
            content = content[self._process.stdin.write(content) :]

    def _cause(self) -> str:
        with suppress(OSError):
            return self._trouble.read_text("utf-8")
        return "its process ended"


def final_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """`val/…` is a curve, which the best weights' scores must not be added to."""
    return {f"best_{name}" if name.startswith("val/") else name: value for name, value in metrics.items()}
