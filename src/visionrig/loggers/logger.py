"""What a logger is told about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

Row = Mapping[str, float]
Status = Literal["completed", "interrupted", "failed"]


@dataclass(frozen=True)
class LoggedRun:
    folder: Path
    page: Path  # which exists once the run has finished
    settings: Mapping[str, Any]  # the resolved config, by dotted key
    hyperparameters: Mapping[str, str | float]  # the few settings that tell it from its neighbours
    id: str = ""  # for a tracker; it stays the same over resumes, and when the folder is moved
    sweep_id: str = ""  # empty unless the run is a job of the sweep in the folder above
    stores_logger: bool = True  # false if only this command, and not the run's config, has this logger
    home: str | None = None  # the working folder of its first start, where a tracker's relative paths begin


@dataclass(frozen=True)
class Conclusion:
    step: int  # the last one
    best_step: int
    metrics: Mapping[str, float]  # of the best weights
    chosen: Mapping[str, Any]  # the task's settings that validation has chosen, such as a threshold


@runtime_checkable
class Logger(Protocol):
    def start(self, run: LoggedRun) -> None:
        """Also called on each resume. All rows are then logged again, from the first."""

    def log(self, rows: Sequence[Row]) -> None: ...

    def picture(self, file: Path, step: int) -> None: ...

    def finish(self, conclusion: Conclusion) -> None: ...

    def close(self, status: Status) -> None: ...
