"""What result.json and provenance.json hold. A field with a default may be missing from an older file."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from visionrig.errors import UserError
from visionrig.system.storage import LONG_WAIT, read_json, write_text

FORMAT = 3
Status = Literal["running", "completed", "interrupted", "failed", "diverged", "pruned"]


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


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_versioned(path))
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{path} is damaged at '{fault['loc'][0]}': {fault['msg']}.") from None

    def write(self, path: Path) -> None:
        write_versioned(path, self.model_dump(exclude_unset=True))

    def updated(self, **changes: Any) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | changes)


class Monitor(Record):
    metric: str = ""
    higher_is_better: bool = True

    @property
    def key(self) -> str:
        """Its name in `metrics` and in metrics.jsonl."""
        return f"val/{self.metric}"


class ScoredPart(Record):
    images: int
    digest: str  # of the images with their labels


class RunResult(Record):
    """docs/run-folder.md explains each field."""

    status: Status
    metrics: dict[str, float]
    steps: int
    weights_sha256: str | None
    error: str | None
    counts: dict[str, int] = {}
    classes: list[str] = []
    monitor: Monitor = Monitor()
    directions: dict[str, bool | None] = {}
    facts: dict[str, Any] = {}
    table: dict[str, Any] = {}
    input: dict[str, Any] = {}
    total_steps: int = 0
    seconds: dict[str, float] = {}
    scored: dict[str, ScoredPart] = {}
    chosen: dict[str, Any] = {}
    notes: list[str] = []
    best_step: int = 0
    finished: str | None = None

    @property
    def output_classes(self) -> list[str]:
        """Those of the model's outputs: the dataset's, unless the task has its own."""
        return self.facts.get("classes", self.classes)


class Environment(Record):
    """What a result depends on beside its config."""

    versions: dict[str, str] = {}
    code: dict[str, str] = {}  # a digest of visionrig's source, and one of each of the user's modules
    device: str | None = None
    threads: int | None = None
    ranks: int | None = None
    data: str = ""  # the fingerprints of the dataset and of any further sets, between spaces


class GitState(Record):
    commit: str
    changed: list[str] = []  # the tracked files that differ from the commit

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Versions 0.1 and 0.2 stored the changes themselves."""
        return {"changed": re.findall(r"^diff --git a/.* b/(.*)", stored.get("diff", ""), re.M), **stored}


class Resumption(Record):
    at: str
    differences: list[str]  # from the environment in which the run began


class Provenance(Record):
    command: str = ""
    overrides: list[str]
    choices: dict[str, str]  # the option taken from each group
    config_dirs: list[str] = []
    settings: dict[str, Any]  # by dotted key, as they were asked for
    started: str | None = None
    retrains: str | None = None  # the neighbouring run that this one repeats with new code or data
    # A job that failed before its data and model were ready has none of the following.
    environment: Environment = Environment()
    unsplit_data: str | None = None
    git: GitState | None = None
    skipped_files: dict[str, str] = {}
    excluded_files: list[str] = []
    left_out: dict[str, str] = {}  # the training images that `split.copies=separate` has left out, and why
    resumed: list[Resumption] = []
