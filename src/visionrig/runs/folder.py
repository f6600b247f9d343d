"""The files of a run's folder. Nothing in them names the folder, so it can be moved or copied."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from visionrig.errors import UserError, some
from visionrig.storage import LONG_WAIT, read_json, remove_partials, write_text

FORMAT = 2

_LOCK = ".lock"
# What Hydra, a scheduler or an attempt that never got started may have put in a folder that is still free.
_HARMLESS = {"train.log", "provenance.json", "config.yaml"}


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def check_format(content: object, path: Path) -> None:
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by visionrig: it has no format version.")
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this visionrig reads up to format {FORMAT}. Upgrade visionrig."
        )


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    check_format(content, path)
    return content


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2) + "\n", LONG_WAIT)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The lock goes with the process, however that ends."""
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=1)  # long enough to outlast a report's glance
    except Timeout:
        raise UserError(f"Another process is using {folder}. Wait for it, or choose another name.") from None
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


@dataclass(frozen=True)
class RunFolder:
    path: Path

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
            near = [each for each in (*Path(path).parents, Path("outputs", path)) if cls(each).exists]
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
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def page(self) -> Path:
        """A run has it if it has `predictions`. Earlier runs have neither."""
        return self.path / "report.html"

    @property
    def config_file(self) -> Path:
        """`config.stored` reads and writes it."""
        return self.path / "config.yaml"

    def output_classes(self) -> list[str]:
        """Those of the model's outputs: the dataset's, unless the task has its own."""
        result = self.result()
        return result["facts"].get("classes", result["classes"])

    @property
    def has_started(self) -> bool:
        """False for a job of a sweep that failed before its data and model were ready."""
        return self.exists and "classes" in self.result()

    @property
    def is_completed(self) -> bool:
        return self.exists and self.result()["status"] == "completed"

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
        except Timeout:
            return True
        except OSError:
            return False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self.exists and self.path.is_dir():
            names = {path.name for path in self.path.glob("[!.]*")}
            ours = "provenance.json" in names or "config.yaml" not in names
            if (others := names - _HARMLESS if ours else names) and not self.exists:
                raise UserError(
                    f"{self.path} holds {some(sorted(others), 3)}, and no run. Choose another name."
                )
        with locked(self.path):
            remove_partials(self.path)
            yield

    def result(self) -> dict[str, Any]:
        return read_versioned(self.path / "result.json")

    def provenance(self) -> dict[str, Any]:
        return read_versioned(self.path / "provenance.json")

    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, up to any that is still being written."""
        rows = []
        with suppress(FileNotFoundError, ValueError):
            for line in (self.path / "metrics.jsonl").read_bytes().splitlines():
                rows.append(json.loads(line))
        return rows

    def write_provenance(self, provenance: dict[str, Any]) -> None:
        write_versioned(self.path / "provenance.json", provenance)

    def update_result(self, **changes: Any) -> None:
        blank = {"status": "running", "metrics": {}, "steps": 0, "weights_sha256": None, "error": None}
        write_versioned(self.path / "result.json", {**(self.result() if self.exists else blank), **changes})
