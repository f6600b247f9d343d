"""A sweep's folder: one run folder for each job, and the little that its jobs must share."""

import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from visionrig.config.identity import digest, identity
from visionrig.config.overrides import override_key
from visionrig.config.request import Request
from visionrig.errors import Interrupted, UserError
from visionrig.lifecycle.changes import first_of
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder, locked
from visionrig.runs.records import Provenance, Record

RunJobs = Callable[[Sequence[Sequence[str]]], list[RunFolder]]  # runs these jobs, and gives each one's folder
_LONGEST_NAME = 80


class SweepRecord(Record):
    """What sweep.json says of the latest command."""

    swept: Sequence[str] = ()  # the keys that it varies, directly or through the options that it sweeps
    studies: Mapping[str, str] = {}  # a search's study for each version of its code and data, the latest last
    planned: int | None = None  # how many jobs it has, unless their results decide that
    chosen: Sequence[str] = ()  # the jobs that `search=auto` has ended with
    choice: str = ""  # what the report says of those


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if RunFolder(self.path).exists:
            raise UserError(f"{self.path} holds a single run, not a sweep. Choose another name.")
        with locked(self.path):
            self.read()  # This refuses a newer format.
            yield

    def begin(self, record: SweepRecord, code: Snapshot) -> None:
        """The jobs run this copy of the code, so the user can go on editing while they wait."""
        record.write(self.path / "sweep.json")
        code.write(self.path / ".code")
        (self.path / ".stop").unlink(missing_ok=True)

    def read(self) -> SweepRecord:
        file = self.path / "sweep.json"
        return SweepRecord.read(file) if file.exists() else SweepRecord()

    def read_code(self) -> Snapshot:
        return Snapshot.read(self.path / ".code")

    def list_completed(self) -> list[RunFolder]:
        return [job for job in map(RunFolder, sorted(self.path.glob("*/"))) if job.is_completed]

    def find_job(self, request: Request) -> RunFolder:
        """The folder that holds this experiment, whichever machine or version began it, or else a new one."""
        swept = tuple(request.swept)
        mark = digest(identity(request.settings, swept))
        files = sorted(self.path.glob("*/provenance.json"))
        same = [
            RunFolder(file.parent)
            for file in files
            if _read_mark(file, file.stat().st_mtime_ns, swept) == mark
        ]
        if same:
            return first_of(max(same, key=lambda folder: (folder.is_completed, folder.has_progress)))
        varied = (override for override in request.overrides if override_key(override) in swept)
        words = (re.sub(r"(\.\d{6})\d+", r"\1", override.lstrip("+")) for override in varied)
        name = "_".join(re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-.") for word in words)
        return RunFolder(self.path / f"{name[:_LONGEST_NAME] or 'job'}_{mark}")

    def ask_to_stop(self) -> None:
        """The request is a file, because the jobs may be in other processes or on other machines."""
        (self.path / ".stop").touch()

    def read_stop_request(self) -> int:
        return signal.SIGINT if (self.path / ".stop").exists() else 0

    def raise_if_stopped(self) -> None:
        if self.read_stop_request():
            raise Interrupted(signal.SIGINT)

    @property
    def has_running_jobs(self) -> bool:
        return any(RunFolder(lock.parent).in_use for lock in self.path.glob("*/.lock"))


@cache
def _read_mark(provenance: Path, modified: int, swept: tuple[str, ...]) -> str | None:
    """The digest of a job's identity. The one in its folder's name is that of the version which made it."""
    try:
        return digest(identity(Provenance.read(provenance).settings, swept))
    except UserError:
        return None
