"""A report's rows: runs that differ only in their seed or fold, named by the settings that vary."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from visionrig.config.identity import digest
from visionrig.reports.alike import SPLITS, code_mark, has_edited_code, partitioned
from visionrig.reports.collect import Run
from visionrig.reports.columns import ABSENT, shown, value_of, varying_columns
from visionrig.reports.estimates import Estimate, Score, estimate, paired_difference
from visionrig.runs.per_image import read_per_image
from visionrig.runs.versions import Version

REPLICATES = ("seed", *SPLITS)


@dataclass(eq=False)
class Row:
    runs: list[Run]
    varying: dict[str, Any] = field(default_factory=dict)  # what tells it from the other rows
    _scores: dict[str, dict[Hashable, Score]] = field(default_factory=dict, repr=False)

    @property
    def label(self) -> dict[str, str]:
        return {column: shown(value) for column, value in self.varying.items()}

    @property
    def name(self) -> str:
        return (
            " ".join(f"{key}={value}" for key, value in self.label.items() if value != ABSENT) or "all runs"
        )

    @cached_property
    def completed(self) -> list[Run]:
        return [run for run in self.runs if run.status == "completed"]

    @cached_property
    def replicates(self) -> dict[Hashable, Run]:
        """By seed and fold. A run that was merely repeated counts once."""
        return {_key(run.settings, REPLICATES): run for run in self.completed}

    @property
    def first(self) -> Run:
        return (self.completed or self.runs)[0]

    @property
    def n(self) -> int:
        return len(self.replicates)

    @property
    def folds(self) -> int:
        return len({_key(run.settings, SPLITS) for run in self.completed})

    @property
    def is_dropped(self) -> bool:
        """Whether a race has dropped it, and it has had no further seed since."""
        return self.n > 0 and all(run.dropped_after for run in self.completed)

    @property
    def has_kept_runs(self) -> bool:
        return any(len(run.versions) > 1 for run in self.completed)

    def values(self, metric: str) -> dict[Hashable, float]:
        found = {key: run.metrics.get(metric, math.nan) for key, run in self.replicates.items()}
        return {key: value for key, value in found.items() if math.isfinite(value)}

    def scores(self, metric: str) -> dict[Hashable, Score]:
        """`metric` includes its part, as `val/top1` does."""
        if metric not in self._scores:
            self._scores[metric] = {
                key: self._score(self.replicates[key], metric) for key in self.values(metric)
            }
        return self._scores[metric]

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(list(self.scores(metric).values()))

    def difference(self, other: "Row", metric: str) -> Estimate | None:
        return paired_difference(self.scores(metric), other.scores(metric))

    def _score(self, run: Run, metric: str) -> Score:
        return Score(
            run.metrics[metric],
            run.scored.get(metric.partition("/")[0], ""),
            read_per_image(run.folder, metric) if self.n > 1 else None,
            run.scored.get("val", ""),
            run.counts.get("val", 0) / (run.counts.get("train") or math.inf),
        )


def rows_of(runs: Sequence[Run]) -> list[Row]:
    by_settings: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.settings:
            by_settings[_key(run.identity, sorted(set(run.identity) - {*REPLICATES}))].append(run)
    versions = [[Row(part) for part in partitioned(each)] for each in by_settings.values()]
    rows = [row for each in versions for row in each]
    columns, marks = varying_columns([row.first for row in rows], REPLICATES), _version_columns(versions)
    for row in rows:
        row.varying = {column: value_of(row.first, column) for column in columns}
        row.varying |= {column: mark(row) for column, mark in marks.items()}
    return rows


def _version_columns(versions: Sequence[Sequence[Row]]) -> dict[str, Callable[[Row], str]]:
    """Columns for the code and the data, where those differ. Each entry has the rows of one config."""

    def latest(row: Row) -> Version:
        """Of a row with runs that were kept, the version that they were kept for."""
        runs = sorted(row.runs, key=lambda run: [str(run.settings.get(key)) for key in SPLITS])
        known = [run.versions[-1] for run in runs if run.versions]
        return max(
            known,
            key=lambda each: (bool(each.code), bool(each.unsplit_data)),
            default=Version({}, ABSENT, None),
        )

    def code(row: Row) -> str:
        return code_mark(latest(row))

    def data(row: Row) -> str:
        return digest({"data": latest(row).data})[:6]

    edited = has_edited_code([run for each in versions for row in each for run in row.runs])
    differ = {
        name: any(len(set(map(mark, each))) > 1 for each in versions)
        for name, mark in (("code", code), ("data", data))
    }
    return {
        **({"code": code} if edited or differ["code"] else {}),
        **({"data": data} if differ["data"] else {}),
    }


def _key(settings: dict[str, Any], keys: Sequence[str]) -> str:
    return json.dumps({key: settings.get(key) for key in keys})
