"""Means over a few runs, and how far they can be trusted."""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float
    std: float | None = None  # one value tells nothing of the spread
    margin: float | None = None  # half of the 95 % t-interval

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def estimate(values: Sequence[float]) -> Estimate | None:
    if len(values) < 2:
        return Estimate(1, values[0]) if values else None
    n, std = len(values), statistics.stdev(values)
    return Estimate(n, statistics.fmean(values), std, float(stdtrit(n - 1, 0.975)) * std / math.sqrt(n))


def paired_difference(values: Mapping[Hashable, float], best: Mapping[Hashable, float]) -> Estimate | None:
    """Over the seeds that both have. Pairing takes out what a seed does to both alike."""
    return estimate([value - best[seed] for seed, value in values.items() if seed in best])
