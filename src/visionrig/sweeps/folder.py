"""A sweep's folder: one run folder for each job, and the little that its jobs must share."""

import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from visionrig.config.identity import digest, identity
from visionrig.config.overrides import override_key
from visionrig.config.request import Request
from visionrig.errors import UserError
from visionrig.lifecycle.changes import first_of
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder, locked
from visionrig.runs.records import read_versioned, write_versioned

_LONGEST_NAME = 80


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if RunFolder(self.path).exists:
            raise UserError(f"{self.path} holds a single run, not a sweep. Choose another name.")
        with locked(self.path):
            if (self.path / "sweep.json").exists():
                self.swept()  # refuses a newer format
            yield

    def begin(
        self, swept: Sequence[str], code: Snapshot, studies: Mapping[str, str], planned: int | None
    ) -> None:
        """The jobs run this copy of the code, so the user can go on editing while they wait."""
        write_versioned(
            self.path / "sweep.json", {"swept": list(swept), "studies": dict(studies), "planned": planned}
        )
        code.write(self.path / ".code")
        (self.path / ".stop").unlink(missing_ok=True)

    def swept(self) -> list[str]:
        """The keys that the latest command varies, directly or through the options that it sweeps."""
        return read_versioned(self.path / "sweep.json")["swept"]

    def planned(self) -> int | None:
        """How many jobs the latest command has, unless their results decide that."""
        return read_versioned(self.path / "sweep.json").get("planned")

    def code(self) -> Snapshot:
        return Snapshot.read(self.path / ".code")

    def studies(self) -> dict[str, str]:
        """The name of a search's study for each version of its code and data, the latest last."""
        file = self.path / "sweep.json"
        return read_versioned(file).get("studies", {}) if file.exists() else {}

    def jobs(self) -> list[RunFolder]:
        return [RunFolder(each.parent) for each in sorted(self.path.glob("*/result.json"))]

    def job(self, request: Request) -> RunFolder:
        """The folder that holds this experiment, whichever machine or version began it, or else a new one."""
        swept = tuple(request.swept)
        mark = digest(identity(request.settings, swept))
        files = sorted(self.path.glob("*/provenance.json"))
        if same := [
            RunFolder(each.parent) for each in files if _mark(each, each.stat().st_mtime_ns, swept) == mark
        ]:
            return first_of(max(same, key=lambda folder: (folder.is_completed, folder.has_progress)))
        varied = (override for override in request.overrides if override_key(override) in request.swept)
        words = (re.sub(r"(\.\d{6})\d+", r"\1", override.lstrip("+")) for override in varied)
        name = "_".join(re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-.") for word in words)
        return RunFolder(self.path / f"{name[:_LONGEST_NAME] or 'job'}_{mark}")

    def ask_to_stop(self) -> None:
        """Through a file, as the jobs may be in other processes or on other machines."""
        (self.path / ".stop").touch()

    def stop_request(self) -> int:
        return signal.SIGINT if (self.path / ".stop").exists() else 0

    @property
    def has_running_jobs(self) -> bool:
        return any(RunFolder(lock.parent).in_use for lock in self.path.glob("*/.lock"))


@cache
def _mark(provenance: Path, modified: int, swept: tuple[str, ...]) -> str | None:
    """The digest of a job's identity. The one in its folder's name is that of the version which made it."""
    try:
        return digest(identity(read_versioned(provenance)["settings"], swept))
    except (UserError, KeyError):
        return None
