"""The files of a run's folder. Nothing in them names the folder, so it can be moved or copied."""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from visionrig.errors import UserError, shell_word, some
from visionrig.runs.records import Provenance, RunResult
from visionrig.system.storage import remove_partials

_LOCK = ".lock"
_BLANK = RunResult(status="running", metrics={}, steps=0, weights_sha256=None, error=None)
# What Hydra, a scheduler or an attempt that never got started may have put in a folder that is still free.
_HARMLESS = {"train.log", "provenance.json", "config.yaml", "learnt.npy"}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The lock goes with the process, however that ends."""
    created = not folder.exists()
    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)  # long enough to outlast a report's glance
    except Timeout:
        raise UserError(f"Another process is using {folder}. Wait for it, or choose another name.") from None
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        elsewhere = "Choose another place with hydra.run.dir=… or hydra.sweep.dir=…"
        way_on = f"{elsewhere if created else 'Go on with a copy of it'}, in a folder of your own."
        raise UserError(f"Cannot write to {folder}: {error.strerror}. {way_on}") from None
    try:
        yield
    finally:
        unused = {path.name for path in folder.glob("*")} <= {_LOCK}
        lock.release()
        if unused:
            with suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
                if created:
                    folder.rmdir()


@dataclass(unsafe_hash=True)
class RunFolder:
    path: Path

    def __post_init__(self) -> None:
        self.checkpoints = self.path / "checkpoints"
        self.code = self.path / "code"
        self.config_file = self.path / "config.yaml"  # `config.stored` reads and writes it.
        self.predictions = self.path / "predictions.csv"
        self.learnt = self.path / "learnt.npy"  # the hashes of the images that its weights have learnt from
        self.page = self.path / "report.html"  # A run has it if it has predictions. Early runs have neither.

    @classmethod
    def holding(cls, weights: Path) -> "RunFolder | None":
        """The run that `weights` names by its folder or by a checkpoint, unless that has been taken out."""
        if not weights.is_file():
            return cls.open(weights)
        folder = cls(weights.absolute().parent.parent)
        return folder if weights.absolute().parent == folder.checkpoints and folder.has_started else None

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """A run that exists, in a format that can be read."""
        folder = cls(Path(path).expanduser().absolute())
        if not folder.exists:
            inside = sorted(file.parent.name for file in folder.path.glob("*/result.json"))
            near = [place for place in (*Path(path).parents, Path("outputs", path)) if cls(place).exists]
            hint = f" Did you mean {near[0]}?" if near else ""
            hint = f" It holds these runs: {some(inside, 5)}." if inside else hint
            why = "it has no result.json" if folder.path.exists() else "it does not exist"
            raise UserError(f"{path} is not a run's folder: {why}.{hint}")
        folder.result()
        return folder

    @property
    def exists(self) -> bool:
        return (self.path / "result.json").exists()

    @property
    def is_ours(self) -> bool:
        """Labelling tools also write a result.json, beside their images."""
        return self.exists and (self.path / "provenance.json").exists()

    @property
    def has_started(self) -> bool:
        """False for a job of a sweep that failed before its data and model were ready."""
        return self.exists and bool(self.result().classes)

    @property
    def is_completed(self) -> bool:
        return self.exists and self.result().status == "completed"

    @property
    def has_progress(self) -> bool:
        """Whether starting again would lose anything."""
        saved = any((self.checkpoints / name).exists() for name in ("last.pt", "previous.pt", "best.pt"))
        return self.is_completed or (self.exists and saved)

    @property
    def in_use(self) -> bool:
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self.exists and self.path.is_dir():
            names = {path.name for path in self.path.glob("[!.]*")}
            ours = "provenance.json" in names or "config.yaml" not in names
            others = names - _HARMLESS if ours else names
            if others and not self.exists:  # Another process may have begun a run in the meantime.
                raise UserError(
                    f"{self.path} holds {some(sorted(others), 3)}, and no run. Choose another name."
                )
        with locked(self.path):
            remove_partials(self.path)
            yield

    def result(self) -> RunResult:
        try:
            return RunResult.read(self.path / "result.json")
        except UserError as error:
            if not self._has_lost_result:
                raise
            resume = f"visionrig resume {shell_word(self.path)}"
            raise UserError(f"{error} To make it again from the checkpoints, run: {resume}") from None

    @property
    def _has_lost_result(self) -> bool:
        """As a copy that ran out of room leaves it: empty, or cut off."""
        with suppress(OSError):
            try:
                json.loads((self.path / "result.json").read_bytes())
            except ValueError:
                return self.config_file.exists()
        return False

    def restore_result(self) -> None:
        """Put an unfinished run's result in the place of a lost one. A resume then fills it in."""
        if self._has_lost_result:
            _BLANK.updated(status="interrupted", classes=["not known yet"]).write(self.path / "result.json")

    def provenance(self) -> Provenance:
        return Provenance.read(self.path / "provenance.json")

    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, up to any that is still being written."""
        rows = []
        with suppress(FileNotFoundError, ValueError):
            for line in (self.path / "metrics.jsonl").read_bytes().splitlines():
                rows.append(json.loads(line))
        return rows

    def write_provenance(self, provenance: Provenance) -> None:
        provenance.write(self.path / "provenance.json")

    def update_result(self, **changes: Any) -> None:
        (self.result() if self.exists else _BLANK).updated(**changes).write(self.path / "result.json")
