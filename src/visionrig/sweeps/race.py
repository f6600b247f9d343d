"""A race: every row gets a few seeds, and only those that are not clearly behind get more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Annotated, Any

from omegaconf import DictConfig
from pydantic import Field

from visionrig.config.overrides import override_key
from visionrig.errors import UserError
from visionrig.reports.rows import SPLITS, Row, group_comparable
from visionrig.reports.runs import RACE_FILE, Run, infer_scored_images, read_dropped_jobs
from visionrig.reports.statistics import Noise, Pool, Scores, estimate_difference
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import write_versioned
from visionrig.sweeps.folder import RunJobs, SweepFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.launch import read_sweeper_settings
from visionrig.system.console import log

Command = tuple[str, ...]  # a row's overrides, with the first seed


@dataclass(frozen=True)
class RaceSettings:
    first_seeds: Annotated[int, Field(ge=2)]
    risk: Annotated[float, Field(gt=0, le=0.5)]
    params: dict[str, Any] | None


class Race:
    """Its decisions follow from the jobs' results alone, so repeating its command makes them again."""

    def __init__(self, sweep: SweepFolder, grid: Grid, hydra_config: DictConfig) -> None:
        settings = read_sweeper_settings(RaceSettings, hydra_config)
        seed_axis = next((axis for axis in grid.axes if override_key(axis[0]) == "seed"), [])
        seeds = list(dict.fromkeys(seed_axis))
        if len(seeds) <= settings.first_seeds:
            raise UserError(
                f"A race needs more than the {settings.first_seeds} seeds that all rows get: 'seed=range(8)'."
            )
        if splits := [key for key in grid.swept if key in SPLITS]:
            raise UserError(f"A race goes seed by seed on one split, so it cannot sweep {splits[0]}.")
        axes = [axis[:1] if axis is seed_axis else axis for axis in grid.axes]
        self._commands = list(dict.fromkeys(product(*axes)))
        if len(self._commands) < 2:
            raise UserError("A race needs rows to compare. Give several values to a setting other than seed.")
        self._sweep = sweep.path
        self._seeds = seeds
        self._swept = set(grid.swept) - {"seed"}
        self._looks = plan_looks(settings.first_seeds, len(seeds))
        self._risk = settings.risk / len(self._looks)  # of one look

    def run(self, run_jobs: RunJobs) -> None:
        alive: dict[Command, list[RunFolder]] = {command: [] for command in self._commands}
        dropped = read_dropped_jobs(self._sweep)
        for start, stop in pairwise([0, *self._looks, len(self._seeds)]):
            jobs = list(product(self._seeds[start:stop], alive))
            commands = [[seed if word in self._seeds else word for word in command] for seed, command in jobs]
            for (_, command), folder in zip(jobs, run_jobs(commands) if jobs else [], strict=True):
                alive[command].append(folder)
                dropped.pop(folder.path.name, None)  # An earlier race's verdict no longer holds.
            for command in _find_losers(alive, self._risk) if stop in self._looks else ():
                name = " ".join(word for word in command if override_key(word) in self._swept)
                log.info(f"The race drops {name} after {stop} seeds.")
                dropped |= {folder.path.name: stop for folder in alive.pop(command)}
            write_versioned(self._sweep / RACE_FILE, {"dropped": dropped})


def plan_looks(first: int, seeds: int) -> list[int]:
    """After how many seeds the rows are judged. Each look costs some of the risk, so there are few."""
    return [first, *plan_looks(math.ceil(1.5 * first), seeds)] if first < seeds else []


def _find_losers(alive: dict[Command, list[RunFolder]], risk: float) -> list[Command]:
    """Those without any result, and in each set that can be compared, those that are clearly behind."""
    commands = {Row(list(map(Run.read, folders))): command for command, folders in alive.items()}
    infer_scored_images([run for row in commands for run in row.runs])
    losers = [row for row in commands if not row.n]
    for rivals in group_comparable(list(commands)):
        first = rivals[0].first
        scores = [row.read_scores(f"val/{first.monitor}") for row in rivals]
        behind = find_behind(scores, bool(first.directions[first.monitor]), risk)
        losers += [rivals[number] for number in behind]
    return [commands[row] for row in losers]


def find_behind(rows: Sequence[Scores], higher_is_better: bool, risk: float) -> list[int]:
    """The rows that are clearly behind the leader. The truly best is among them with at most this risk."""
    sign = 1 if higher_is_better else -1
    totals = [(len(row), sign * sum(score.value for score in row.values())) for row in rows]
    leader = totals.index(max(totals))  # A row that lacks a seed cannot lead.
    pool = Pool.of(rows)

    def is_behind(number: int) -> bool:
        gap = estimate_difference(rows[number], rows[leader])
        if gap is None or sign * gap.mean >= 0:
            return False
        # Both tests are one-sided. The first allows for any of the other rows leading by luck. The second has
        # the pair's own seeds alone, in case this row is less steady than the pool supposes.
        pooled = pool.apply(gap, number, leader)
        alone = replace(gap, noise=gap.noise and Noise(float(gap.std or 0) ** 2 / gap.n, gap.n - 1))
        return max(pooled.p_value * (len(rows) - 1), alone.p_value) / 2 <= risk

    return list(filter(is_behind, range(len(rows))))
