"""Finding runs, reading what a report needs of each, and naming the settings that tell them apart."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from natsort import natsorted

from visionrig.config.identity import Settings, digest, identity, varied_incidentally
from visionrig.config.overrides import override_key
from visionrig.config.tree import within
from visionrig.config.upgrade import upgrade_choices
from visionrig.errors import UserError
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import read_versioned
from visionrig.runs.scores import HIGHER_IS_BETTER
from visionrig.runs.versions import Version, kept_versions, last_kept, stored_version

PARTS = ("val", "test")
ABSENT = "–"  # the value of a setting that a run does not have
UNRECORDED = "unrecorded"
RACE_FILE = "race.json"


@dataclass(eq=False)
class Run:
    folder: RunFolder
    status: str
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    monitor: str = ""
    directions: dict[str, bool | None] = field(default_factory=dict)  # by metric, whether higher is better
    settings: Settings = field(default_factory=dict)  # all of them, as they were asked for
    identity: Settings = field(default_factory=dict)  # those that make it the experiment that it is
    choices: dict[str, str] = field(default_factory=dict)
    overridden: Sequence[str] = ()
    versions: Sequence[Version] = ()  # of its code and data, and then any others that it was kept for
    as_of: float = 0  # the timestamp of its start, or of when it was last kept
    retrains: bool = False  # whether it repeats a neighbour with new code or data
    counts: dict[str, int] = field(default_factory=dict)  # of images, by part
    scored: dict[str, str] = field(default_factory=dict)  # by part, a digest of its images and their labels
    from_curves: Collection[str] = ()  # those of the metrics that a report has taken from metrics.jsonl
    dropped_after: int | None = None  # how many seeds its row had when a race dropped it

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        try:
            result = folder.result()
            provenance = folder.provenance()
            versions = [stored_version(folder), *kept_versions(folder)] if provenance.environment.data else []
            as_of = last_kept(folder) or provenance.started
        except (UserError, KeyError) as error:
            cause = str(error) if isinstance(error, UserError) else f"it lacks {error}"
            return cls(folder, "unreadable", cause)
        was_killed = result.status == "running" and not folder.in_use
        return cls(
            folder,
            status="interrupted" if was_killed else result.status,
            error="its process was killed" if was_killed else result.error,
            metrics=result.metrics,
            monitor=result.monitor.metric,
            directions=result.directions | {result.monitor.metric: result.monitor.higher_is_better},
            settings=provenance.settings,
            choices=upgrade_choices(provenance.choices),
            overridden=list(map(override_key, provenance.overrides)),
            versions=versions,
            as_of=datetime.fromisoformat(as_of).timestamp() if as_of else 0,
            retrains=provenance.retrains is not None,
            counts=result.counts | {part: scored.images for part, scored in result.scored.items()},
            scored={part: scored.digest for part, scored in result.scored.items()},
        )

    @property
    def chosen_metrics(self) -> list[str]:
        matches = (re.fullmatch(r"metrics\.([^.]+)\._target_", key) for key in self.settings)
        return [match[1] for match in matches if match]

    def get_setting(self, key: str) -> Any:
        """The name of a group's option, or the value of a key."""
        return self.choices.get(key, self.settings.get(key, ABSENT))


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Read each run below these folders by itself, which is quick."""
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
    paths = {path.resolve(): path for folder in folders for path in _find_run_folders(folder)}
    return [Run.read(RunFolder(path)) for path in natsorted(paths.values(), key=str)]


def _find_run_folders(top: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(top):
        if "result.json" in files:
            yield Path(parent)
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]


def collect(folders: Sequence[Path]) -> list[Run]:
    """Read the runs with all that a report needs to know of how they belong together."""
    runs = read_runs(folders)
    infer_scored_images(runs)
    siblings = defaultdict(list)
    for run in runs:
        siblings[run.folder.path.parent].append(run)
    for parent, jobs in siblings.items():
        swept = []
        with suppress(UserError, KeyError):  # The folder may be no sweep.
            swept += read_versioned(parent / "sweep.json")["swept"]  # These are the latest command's keys.
            swept += varied_incidentally(job.settings for job in jobs if not job.retrains)
        dropped = read_dropped_jobs(parent)
        for job in jobs:
            job.identity = identity(job.settings, swept)
            job.dropped_after = dropped.get(job.folder.path.name)
    return runs


def infer_scored_images(runs: Sequence[Run]) -> None:
    """Runs of format 1 do not say what they scored, but any that had the very same data scored the same."""
    by_data = {run.versions[0].data: run.scored for run in runs if run.scored and run.versions}
    for run in runs:
        data = run.versions[0].data if run.versions else str(run.settings.get("dataset._target_"))
        parts = [part for part in PARTS if f"{part}/{run.monitor}" in run.metrics]
        run.scored = run.scored or by_data.get(data) or dict.fromkeys(parts, f"{UNRECORDED} {data}")


def read_choice(sweep: Path) -> tuple[list[str], str]:
    """The names of the jobs that `search=auto` has ended with, and what it says of them."""
    record = read_versioned(sweep / "sweep.json") if (sweep / "sweep.json").exists() else {}
    return record.get("chosen", []), record.get("choice", "")


def read_dropped_jobs(sweep: Path) -> dict[str, int]:
    """The names of the jobs whose rows a race has dropped, and after how many seeds."""
    return read_versioned(sweep / RACE_FILE)["dropped"] if (sweep / RACE_FILE).exists() else {}


def find_direction(metric: str, runs: Iterable[Run]) -> bool | None:
    """Whether higher is better, by the first run that tells, or else by the metric's name."""
    told = (run.directions[metric] for run in runs if run.directions.get(metric) is not None)
    return next(told, HIGHER_IS_BETTER.get(metric.removesuffix("_tta")))


def find_varying_keys(runs: Sequence[Run], leaving_out: Collection[str] = ()) -> list[str]:
    """What was overridden, and then any difference that this leaves unexplained."""
    keys = dict.fromkeys(key for run in runs for key in (*run.overridden, *run.choices, *run.identity))
    overridden = {key for run in runs for key in run.overridden}
    groups = {group for run in runs for group in run.choices}

    def explains(cause: str, key: str) -> bool:
        """A group's option explains its own keys. An experiment or a dataset can explain other groups too."""
        package = cause.partition("@")[2]
        is_above = cause in (key.partition(".")[0], "experiment") or key.startswith(f"{package}.")
        return key not in overridden and (is_above or {cause, key} <= groups)

    varying: list[str] = []
    for key in sorted(keys, key=lambda key: key not in overridden):
        values = {repr(run.choices.get(key, run.identity.get(key, ABSENT))) for run in runs}
        if key not in leaving_out and len(values) > 1:
            causes = [cause for cause in varying if explains(cause, key)]
            if _count_combinations(runs, [*causes, key]) > _count_combinations(runs, causes):
                varying.append(key)
    return varying


def _count_combinations(runs: Sequence[Run], keys: Sequence[str]) -> int:
    return len({repr([_get_identifying_value(run, key) for key in keys]) for run in runs})


def _get_identifying_value(run: Run, key: str) -> Any:
    """An option's name is part of the run's identity unless that leaves out all of the option's settings."""
    if key not in run.choices:
        return run.identity.get(key, ABSENT)
    is_listed = any(within(name, [key]) for name in run.settings)
    is_counted = any(within(name, [key]) for name in run.identity)
    return ABSENT if is_listed and not is_counted else run.choices[key]


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def is_spelled(value: Any, text: str) -> bool:
    """Whether a user would write this value so. A number may be spelled in any way."""
    shown = format_value(value)
    if type(value) in (int, float):
        with suppress(ValueError):
            return float(text) in (value, float(shown))
    return shown in (text, text.replace(" ", "")) or shown.replace('"', "") == text


def has_edited_code(runs: Iterable[Run]) -> bool:
    """Whether some file is not the same in all the runs that use it."""
    files = {pair for run in runs if run.versions for pair in run.versions[-1].code.items()}
    return len(files) > len(dict(files))


def mark_code(version: Version) -> str:
    return digest(version.code)[:6] if version.code else ABSENT
