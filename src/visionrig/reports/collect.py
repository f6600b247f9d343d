"""Finding runs, and reading what a report needs of each."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from natsort import natsorted

from visionrig.config.identity import Settings, identity, varied_incidentally
from visionrig.config.overrides import override_key
from visionrig.config.upgrade import upgrade_choices
from visionrig.errors import UserError
from visionrig.runs.dropped import dropped_jobs
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import read_versioned
from visionrig.runs.scores import HIGHER_IS_BETTER
from visionrig.runs.versions import Version, kept_versions, last_kept, stored_version

PARTS = ("val", "test")
UNRECORDED = "unrecorded"


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    status: str
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    monitor: str = ""
    higher_is_better: bool = True
    settings: Settings = field(default_factory=dict)  # all of them, as they were asked for
    identity: Settings = field(default_factory=dict)  # those that make it the experiment that it is
    choices: dict[str, str] = field(default_factory=dict)
    overridden: Sequence[str] = ()
    versions: Sequence[Version] = ()  # of its code and data, and then any others that it was kept for
    as_of: float = 0  # the timestamp of its start, or of when it was last kept
    retrains: bool = False  # whether it repeats a neighbour with new code or data
    directions: dict[str, bool | None] = field(default_factory=dict)  # whether a chosen metric should be high
    counts: dict[str, int] = field(default_factory=dict)  # of images, by part
    scored: dict[str, str] = field(default_factory=dict)  # by part, a digest of its images and their labels
    from_curves: Collection[str] = ()  # those of the metrics that a report has taken from metrics.jsonl
    dropped_after: int | None = None  # how many seeds its row had when a race dropped it

    @property
    def chosen_metrics(self) -> list[str]:
        found = (re.fullmatch(r"metrics\.([^.]+)\._target_", key) for key in self.settings)
        return [each[1] for each in found if each]


def direction_of(metric: str, runs: Iterable[Run]) -> bool | None:
    """Whether higher is better, by the first run that tells, or else by the metric's name."""
    said = (run.higher_is_better if run.monitor == metric else run.directions.get(metric) for run in runs)
    by_name = HIGHER_IS_BETTER.get(metric.removesuffix("_tta"))
    return next((each for each in said if each is not None), by_name)


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Each by itself, which is quick."""
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
    found = {path.resolve(): path for folder in folders for path in _run_folders(folder)}
    return [read_run(RunFolder(path)) for path in natsorted(found.values(), key=str)]


def collect(folders: Sequence[Path]) -> list[Run]:
    """With all that a report needs to know of how they belong together."""
    runs = read_runs(folders)
    siblings: dict[Path, list[Settings]] = defaultdict(list)
    for run in runs:
        siblings[run.folder.path.parent] += [] if run.retrains else [run.settings]
    swept = {parent: _swept(parent, jobs) for parent, jobs in siblings.items()}
    dropped = {parent: dropped_jobs(parent) for parent in siblings}
    return [
        replace(
            run,
            identity=identity(run.settings, swept[run.folder.path.parent]),
            dropped_after=dropped[run.folder.path.parent].get(run.folder.path.name),
        )
        for run in with_scored_images(runs)
    ]


def with_scored_images(runs: Sequence[Run]) -> list[Run]:
    """Runs of format 1 do not say what they scored, but any that had the very same data scored the same."""
    known = {run.versions[0].data: run.scored for run in runs if run.scored and run.versions}

    def scored(run: Run) -> dict[str, str]:
        data = run.versions[0].data if run.versions else run.settings.get("dataset._target_")
        parts = [part for part in PARTS if f"{part}/{run.monitor}" in run.metrics]
        return known.get(str(data)) or dict.fromkeys(parts, f"{UNRECORDED} {data}")

    return [run if run.scored else replace(run, scored=scored(run)) for run in runs]


def _swept(folder: Path, jobs: Sequence[Settings]) -> list[str]:
    """What the sweep in this folder has varied. It records only the keys of its latest command."""
    try:
        return [*read_versioned(folder / "sweep.json")["swept"], *varied_incidentally(jobs)]
    except (UserError, KeyError):  # The folder is no sweep.
        return []


def _run_folders(top: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(top):
        if "result.json" in files:
            yield Path(parent)
        subfolders[:] = [
            name for name in subfolders if not name.startswith(".") and "result.json" not in files
        ]


def read_run(folder: RunFolder) -> Run:
    try:
        result, provenance = folder.result(), folder.provenance()
        status, error, monitor = result.status, result.error, result.monitor
        scored, as_of = result.scored, last_kept(folder) or provenance.started
        if status == "running" and not folder.in_use:
            status, error = "interrupted", "its process was killed"
        return Run(
            folder,
            status,
            error,
            result.metrics,
            monitor.metric,
            monitor.higher_is_better,
            provenance.settings,
            choices=upgrade_choices(provenance.choices),
            versions=[stored_version(folder), *kept_versions(folder)] if provenance.environment.data else [],
            overridden=list(map(override_key, provenance.overrides)),
            as_of=datetime.fromisoformat(as_of).timestamp() if as_of else 0,
            retrains=provenance.retrains is not None,
            directions=result.directions,
            counts=result.counts | {part: each.images for part, each in scored.items()},
            scored={part: each.digest for part, each in scored.items()},
        )
    except (UserError, KeyError) as error:
        return Run(folder, "unreadable", str(error) if isinstance(error, UserError) else f"it lacks {error}")
