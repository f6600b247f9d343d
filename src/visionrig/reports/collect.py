"""Finding runs, and reading what a report needs of each."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from natsort import natsorted

from visionrig.errors import UserError
from visionrig.runs.folder import RunFolder, override_key


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    status: str
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    monitor: str = ""
    higher_is_better: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    overridden: Sequence[str] = ()


def collect(folders: Sequence[Path]) -> list[Run]:
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
    found = {path.resolve(): path for folder in folders for path in _run_folders(folder)}
    return [_read(RunFolder(path)) for path in natsorted(found.values(), key=str)]


def _run_folders(top: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(top):
        if "result.json" in files:
            yield Path(parent)
        subfolders[:] = [
            name for name in subfolders if not name.startswith(".") and "result.json" not in files
        ]


def _read(folder: RunFolder) -> Run:
    try:
        result, provenance = folder.result(), folder.provenance()
        status, error, monitor = result["status"], result["error"], result.get("monitor", {})
        if status == "running" and not folder.in_use:
            status, error = "interrupted", "its process was killed"
        return Run(
            folder,
            status,
            error,
            result["metrics"],
            monitor.get("metric", ""),
            monitor.get("higher_is_better", True),
            provenance["settings"],
            provenance["choices"],
            list(map(override_key, provenance["overrides"])),
        )
    except (UserError, KeyError) as error:
        return Run(folder, "unreadable", str(error) if isinstance(error, UserError) else f"it lacks {error}")
