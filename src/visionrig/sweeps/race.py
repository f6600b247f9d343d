"""A race: every row gets a few seeds, and only those that are not clearly behind get more."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from visionrig.config.overrides import override_key
from visionrig.errors import UserError
from visionrig.reports.alike import SPLITS
from visionrig.reports.collect import read_run, with_scored_images
from visionrig.reports.comparable import comparable_sets
from visionrig.reports.estimates import Noise, Scores, paired_difference
from visionrig.reports.rows import Row
from visionrig.reports.significance import Pool
from visionrig.runs.dropped import dropped_jobs, record_dropped
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.rounds import RunJobs
from visionrig.sweeps.sweepers import RaceSettings
from visionrig.system.console import log


class Race:
    """Its decisions follow from the jobs' results alone, so repeating its command makes them again."""

    def __init__(self, grid: Grid, settings: RaceSettings) -> None:
        self._settings = settings
        self._seeds = next(
            (list(dict.fromkeys(axis)) for axis in grid.axes if override_key(axis[0]) == "seed"), []
        )
        if len(self._seeds) <= settings.first_seeds:
            raise UserError(
                f"A race needs more than the {settings.first_seeds} seeds that all rows get: 'seed=range(8)'."
            )
        if splits := [key for key in grid.swept if key in SPLITS]:
            raise UserError(f"A race goes seed by seed on one split, so it cannot sweep {splits[0]}.")
        axes = [axis[:1] if axis[0] == self._seeds[0] else axis for axis in grid.axes]
        self._rows, self._swept = list(dict.fromkeys(product(*axes))), set(grid.swept) - {"seed"}
        if len(self._rows) < 2:
            raise UserError("A race needs rows to compare. Give several values to a setting other than seed.")

    def run(self, run_jobs: RunJobs, sweep: Path) -> None:
        folders: dict[tuple[str, ...], list[RunFolder]] = {row: [] for row in self._rows}
        alive, done, dropped = list(self._rows), 0, dropped_jobs(sweep)
        stops = looks(self._settings.first_seeds, len(self._seeds))
        for until in [*stops, len(self._seeds)]:
            jobs = [(row, seed) for seed in self._seeds[done:until] for row in alive]
            commands = [[seed if each == self._seeds[0] else each for each in row] for row, seed in jobs]
            for (row, _), folder in zip(jobs, run_jobs(commands) if jobs else [], strict=True):
                folders[row].append(folder)
                dropped.pop(folder.path.name, None)  # An earlier race's verdict no longer holds.
            done = until
            for row in (
                self._losers(alive, folders, self._settings.risk / len(stops)) if until in stops else ()
            ):
                name = " ".join(each for each in row if override_key(each) in self._swept)
                log.info(f"The race drops {name} after {until} seeds.")
                dropped |= {each.path.name: until for each in folders[row]}
                alive.remove(row)
            record_dropped(sweep, dropped)

    def _losers(
        self, alive: Sequence[tuple[str, ...]], folders: dict[tuple[str, ...], list[RunFolder]], risk: float
    ) -> list[tuple[str, ...]]:
        """Those without any result, and in each set that can be compared, those that are clearly behind."""
        runs = {
            run.folder: run
            for run in with_scored_images([read_run(each) for row in alive for each in folders[row]])
        }
        rows = {Row([runs[each] for each in folders[row]]): row for row in alive}
        losers = [row for row in rows if not row.n]
        for rivals in comparable_sets(list(rows)):
            first = rivals[0].first
            scores = [row.scores(f"val/{first.monitor}") for row in rivals]
            losers += [rivals[number] for number in behind(scores, first.higher_is_better, risk)]
        return [rows[each] for each in losers]


def looks(first: int, seeds: int) -> list[int]:
    """After how many seeds the rows are judged. Each look costs some of the risk, so there are few."""
    return [first, *looks(math.ceil(1.5 * first), seeds)] if first < seeds else []


def behind(rows: Sequence[Scores], higher_is_better: bool, risk: float) -> list[int]:
    """The rows that are clearly behind the leader. The truly best is among them with at most this risk."""
    sign, seeds, pool = 1 if higher_is_better else -1, max(map(len, rows)), Pool.of(rows)
    whole = (number for number, row in enumerate(rows) if len(row) == seeds)
    leader = max(whole, key=lambda number: sign * sum(each.value for each in rows[number].values()))

    def is_behind(number: int) -> bool:
        gap = paired_difference(rows[number], rows[leader])
        if gap is None or sign * gap.mean >= 0:
            return False
        # Both tests are one-sided. The first allows for any of the other rows leading by luck. The second has
        # the pair's own seeds alone, in case this row is less steady than the pool supposes.
        alone = replace(gap, noise=gap.noise and Noise(float(gap.std or 0) ** 2 / gap.n, gap.n - 1))
        return max(pool.applied(gap, number, leader).p_value * (len(rows) - 1), alone.p_value) / 2 <= risk

    return list(filter(is_behind, range(len(rows))))
