"""A report's rows: which runs may be averaged in one, and which rows may be compared with each other."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from visionrig.config.identity import Settings, digest
from visionrig.reports.names import Names
from visionrig.reports.runs import (
    ABSENT,
    PARTS,
    UNRECORDED,
    Run,
    find_varying_keys,
    format_value,
    has_edited_code,
    mark_code,
)
from visionrig.reports.statistics import Estimate, Score, Scores, estimate
from visionrig.runs.per_image import read_per_image
from visionrig.runs.versions import Version

PART_NAMES = {"val": "validation", "test": "test"}
SPLITS = ("split.fold", "split.seed")
REPLICATES = ("seed", *SPLITS)


@dataclass(eq=False)
class Row:
    """Runs that differ only in their seed or fold. A comparison fills in the fields from `names` on."""

    runs: list[Run]
    varying: dict[str, Any] = field(default_factory=dict)  # the settings that tell it from the other rows
    names: Names = field(default_factory=Names)
    means: dict[str, Estimate | None] = field(default_factory=dict)  # of the ranking metric, by part
    tried: list["Row"] = field(default_factory=list)  # itself, and any that it stands for under --best-of
    rival: "Row | None" = None  # the best row, or its baseline
    gaps: dict[str, Estimate | None] = field(default_factory=dict)  # its difference from the rival, by part
    verdict: str = ""
    _scores: dict[str, Scores] = field(default_factory=dict, repr=False)

    @cached_property
    def label(self) -> dict[str, str]:
        return {key: format_value(value) for key, value in self.varying.items()}

    @property
    def name(self) -> str:
        return self.describe(self.label) or "all runs"

    def describe(self, keys: Iterable[str]) -> str:
        return self.names.describe({key: self.label[key] for key in keys if self.label[key] != ABSENT})

    def show(self, key: str) -> str:
        return self.names.value(key, self.label[key])

    @cached_property
    def completed(self) -> list[Run]:
        return [run for run in self.runs if run.status == "completed"]

    @cached_property
    def replicates(self) -> dict[Hashable, Run]:
        """By seed and fold. A run that was merely repeated counts once."""
        return {_select(run.settings, REPLICATES): run for run in self.completed}

    @property
    def first(self) -> Run:
        return (self.completed or self.runs)[0]

    @property
    def n(self) -> int:
        return len(self.replicates)

    @property
    def folds(self) -> int:
        return len({_select(run.settings, SPLITS) for run in self.completed})

    @property
    def is_dropped(self) -> bool:
        """Whether a race has dropped it, and it has had no further seed since."""
        return self.n > 0 and all(run.dropped_after for run in self.completed)

    @property
    def has_kept_runs(self) -> bool:
        return any(len(run.versions) > 1 for run in self.completed)

    def list_values(self, metric: str) -> list[float]:
        """`metric` includes its part, as `val/top1` does."""
        values = (run.metrics.get(metric, math.nan) for run in self.replicates.values())
        return list(filter(math.isfinite, values))

    def read_scores(self, metric: str) -> Scores:
        if metric not in self._scores:
            self._scores[metric] = {
                seed: Score(
                    run.metrics[metric],
                    images=run.scored.get(metric.partition("/")[0], ""),
                    per_image=read_per_image(run.folder, metric) if self.n > 1 else None,
                    split=run.scored.get("val", ""),
                    held_out=run.counts.get("val", 0) / (run.counts.get("train") or math.inf),
                )
                for seed, run in self.replicates.items()
                if math.isfinite(run.metrics.get(metric, math.nan))
            }
        return self._scores[metric]

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(list(self.read_scores(metric).values()))


def group_runs(runs: Sequence[Run]) -> list[Row]:
    """Make a row for each config, or one for each version if its code or its data has changed."""
    by_config = defaultdict(list)
    for run in runs:
        if run.settings:
            by_config[_select(run.identity, sorted(run.identity.keys() - REPLICATES))].append(run)
    configs = list(map(_split_by_version, by_config.values()))
    marks = {row: _mark_version(row) for rows in configs for row in rows}
    keys = find_varying_keys([row.first for row in marks], REPLICATES)
    changed = {"code"} if has_edited_code(runs) else set()
    changed |= {
        name
        for first, *others in configs
        for row in others
        for name, _ in marks[row].items() - marks[first].items()
    }
    for row, mark in marks.items():
        row.varying = {key: row.first.get_setting(key) for key in keys}
        row.varying |= {name: mark[name] for name in sorted(changed)}
    return list(marks)


def _split_by_version(runs: Sequence[Run]) -> list[Row]:
    """A kept run joins the latest version that it was kept for. One that never started fits anywhere."""
    groups: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: (not run.versions, len(run.versions) > 1)):
        fitting = [
            group
            for version in run.versions
            for group in groups
            if all(_shares_version(run, version, other) for other in group)
        ]
        if fitting or (groups and not run.versions):
            (fitting or groups)[-1].append(run)
        else:
            groups.append([run])
    return list(map(Row, groups))


def _shares_version(run: Run, version: Version, other: Run) -> bool:
    same_split = all(run.settings.get(key) == other.settings.get(key) for key in SPLITS)
    return any(
        version.has_code_of(theirs) and version.has_data_of(theirs, same_split=same_split)
        for theirs in other.versions
    )


def _mark_version(row: Row) -> dict[str, str]:
    """Short digests of the row's code and data. Kept runs count by the version that they were kept for."""
    runs = sorted(row.runs, key=lambda run: [str(run.settings.get(key)) for key in SPLITS])
    versions = [run.versions[-1] for run in runs if run.versions] or [Version({}, ABSENT, None)]
    fullest = max(versions, key=lambda version: (bool(version.code), bool(version.unsplit_data)))
    return {"code": mark_code(fullest), "data": digest({"data": fullest.data})[:6]}


def _select(settings: Settings, keys: Sequence[str]) -> str:
    return json.dumps({key: settings.get(key) for key in keys})


def group_comparable(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the rows that were scored in the same way on the same images, with the largest group first.

    Rows over folds belong together if they have any fold in common.
    """
    marks = {row: _mark_scoring(row) for row in rows if row.n}
    groups: list[list[Row]] = []
    for row, own in marks.items():
        linked = [group for group in groups if any(own & marks[other] for other in group)]
        for group in linked[1:]:
            linked[0] += group
            groups.remove(group)
        if linked:
            linked[0].append(row)
        else:
            groups.append([row])
    return sorted(groups, key=len, reverse=True)


def _mark_scoring(row: Row) -> set[Hashable]:
    """Tasks that report the same metrics, such as FixMatch and its supervised baseline, can be compared."""
    keys = (key.partition("/") for key in row.first.metrics if key not in row.first.from_curves)
    names = {name.removesuffix("_tta") for part, _, name in keys if part in PARTS}
    own_metrics = frozenset(names.difference(row.first.chosen_metrics))
    return {(row.first.monitor, own_metrics, *map(run.scored.get, PARTS)) for run in row.completed}


def explain_incomparable(row: Row, other: Row) -> str:
    """A phrase that says how this row's scoring differs from the other's."""
    own, theirs = row.first, other.first
    for part, name in PART_NAMES.items():
        if (part in own.scored) != (part in theirs.scored):
            return f"{'with' if part in own.scored else 'without'} {name} images"
        images = {run.scored.get(part) for run in row.completed}
        if images.isdisjoint(run.scored.get(part) for run in other.completed):
            if any(run.scored[part].startswith(UNRECORDED) for run in (own, theirs)):
                return "with other data, and visionrig 0.1 did not record which images a run scored"
            if own.counts.get(part) != theirs.counts.get(part):
                return f"scored on {own.counts.get(part):,} {name} images, not on {theirs.counts.get(part):,}"
            return f"scored on other {name} images or labels"
    if own.monitor != theirs.monitor:
        return f"chosen by {own.monitor}, not by {theirs.monitor}"
    return "of a task with other metrics"
