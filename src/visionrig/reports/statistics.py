"""Means over a few runs, and how far they can be trusted. docs/reports.md describes the method."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc, stdtr, stdtridf, stdtrit

RISK = 0.05
_POWER = 0.84  # standard errors beyond the critical value, for a chance of 80 % that a difference shows
_GROWTH_FACTORS = [1.1**step for step in range(1, 50)]  # up to about a hundredfold
_MOST_SEEDS = 200


@dataclass(frozen=True)
class Score:
    """One metric of one run, or the difference between two runs."""

    value: float
    images: str = ""  # a digest of those that it was scored on
    per_image: np.ndarray | None = None  # values whose mean it is
    split: str = ""  # tells one fold from another
    held_out: float = 0.0  # validation images for each training image

    def __sub__(self, other: "Score") -> "Score":
        table = _stack_per_image([self, other])
        per_image = None if table is None else table[0] - table[1]
        return replace(self, value=self.value - other.value, per_image=per_image)


Scores = Mapping[Hashable, Score]  # by seed and fold


@dataclass(frozen=True)
class Noise:
    """The variance of a mean, in parts that are named after what it would take more of to lessen them."""

    seeds: float
    degrees: float  # of freedom
    images: float = 0.0
    either: float = 0.0
    units: int = 0  # how many per-image values each run has given; without any, only the seeds are covered
    folds: int = 0  # if the runs are folds, on how many different sets of images they were scored

    @property
    def covers_images(self) -> bool:
        return self.units > 0 or self.folds > 1

    def variance(self, seeds: float = 1, images: float = 1) -> float:
        """With this many times the seeds and the images."""
        return self.seeds / seeds + self.images / images + self.either / (seeds * images)


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float
    std: float | None = None  # of the runs; one run tells nothing of the spread
    noise: Noise | None = None

    @property
    def margin(self) -> float | None:
        """Half of the 95 % interval."""
        return critical(self.noise.degrees, RISK) * math.sqrt(self.noise.variance()) if self.noise else None

    @property
    def interval(self) -> tuple[float, float] | None:
        margin = self.margin
        return None if margin is None else (self.mean - margin, self.mean + margin)

    @property
    def p_value(self) -> float:
        """Of the two-sided test that the true mean is 0."""
        if self.noise is None or not self.mean:
            return 1.0
        error = math.sqrt(self.noise.variance())
        return 2 * float(stdtr(self.noise.degrees, -abs(self.mean) / error)) if error else 0.0

    def find_growth(self, risk: float, *, seeds: bool, images: bool) -> float | None:
        """How many times the seeds, the images or both would show this difference, if that is practical."""
        assert self.noise is not None
        for factor in _GROWTH_FACTORS:
            more_seeds = factor if seeds else 1
            more_images = factor if images else 1
            runs = self.n * more_seeds
            variance = self.noise.variance(more_seeds, more_images)
            of_seeds = variance - self.noise.images / more_images  # More seeds make only this part surer.
            degrees = max(self.noise.degrees, (variance / of_seeds) ** 2 * (runs - 1) if of_seeds > 0 else 0)
            least_gap = (critical(degrees, risk) + _POWER) * math.sqrt(variance)
            if runs <= _MOST_SEEDS and abs(self.mean) >= least_gap:
                return factor
        return None


def critical(degrees: float, risk: float) -> float:
    """The value of t that is passed by chance, in either direction, with this probability."""
    return float(stdtrit(degrees, 1 - risk / 2))


def estimate(scores: Sequence[Score]) -> Estimate | None:
    if len(scores) < 2:
        return Estimate(1, scores[0].value) if scores else None
    folds = defaultdict(list)
    for score in scores:
        folds[score.split].append(score)
    noise = (
        _measure_noise(scores)
        if len(folds) == 1
        else _measure_fold_noise(list(map(_average, folds.values())))
    )
    values = [score.value for score in scores]
    return Estimate(len(values), math.fsum(values) / len(values), float(np.std(values, ddof=1)), noise)


def estimate_difference(scores: Scores, others: Scores) -> Estimate | None:
    """Over the seeds that both have on the same images. Pairing takes out what those do to both alike."""
    shared = (seed for seed in scores if seed in others and scores[seed].images == others[seed].images)
    return estimate([scores[seed] - others[seed] for seed in shared])


def _measure_noise(scores: Sequence[Score]) -> Noise:
    """Seeds and images are crossed random effects, and what is left over belongs to both."""
    count = len(scores)
    of_seeds = float(np.var([score.value for score in scores], ddof=1)) / count
    table = _stack_per_image(scores)
    if table is None:
        return Noise(of_seeds, count - 1)
    images = table.shape[1]
    by_image = table.mean(0)
    of_images = float(by_image.var(ddof=1)) / images
    left_over = float((table - by_image).var(1).sum()) / ((count - 1) * (images - 1) * count)
    seeds = max(0.0, of_seeds - left_over)
    either = min(left_over, of_images)
    parts = (of_images, images - 1), (of_seeds if seeds else 0, count - 1)
    degrees = max(min(count, images) - 1, _combine_degrees(of_images + seeds, *parts))
    if count == 2 and of_images:
        # Two seeds often agree by chance, which misleads Satterthwaite's rule. Cochran and Cox's is safer.
        least = critical(images - 1, RISK)
        errors = (of_images * least + of_seeds * critical(1, RISK)) / (of_images + of_seeds)
        errors *= math.sqrt((of_images - either + of_seeds) / (of_images + seeds))
        degrees = float(stdtridf(1 - RISK / 2, max(errors, least)))
    return Noise(seeds, degrees, of_images - either, either, images)


def _combine_degrees(variance: float, *parts: tuple[float, float]) -> float:
    """Satterthwaite's degrees of freedom for a variance from these parts, each given with its own."""
    doubt = sum(part**2 / degrees for part, degrees in parts)
    return variance**2 / doubt if doubt else 0.0


def _measure_fold_noise(folds: Sequence[Score]) -> Noise:
    """Folds share training images, so they differ less than new data would (Nadeau and Bengio, 2003)."""
    noise = _measure_noise(folds)
    widening = 1 + sum(fold.held_out for fold in folds)
    return replace(noise, seeds=noise.seeds * widening, folds=len({fold.images for fold in folds}))


def _average(scores: Sequence[Score]) -> Score:
    table = _stack_per_image(scores)
    value = math.fsum(score.value for score in scores) / len(scores)
    return replace(scores[0], value=value, per_image=None if table is None else table.mean(0))


def _stack_per_image(scores: Sequence[Score]) -> np.ndarray | None:
    """[runs, images], if every run has its per-image results, and all are of the same images."""
    rows = [score.per_image for score in scores if score.per_image is not None]
    alike = len({score.images for score in scores}) == len(set(map(len, rows))) == 1
    return np.array(rows, float) if alike and len(rows) == len(scores) else None


@dataclass(frozen=True)
class Pool:
    """What all rows together say of the spread between seeds, of which one pair of rows says little."""

    rows: frozenset[int] = frozenset()  # those that it holds for
    variance: float = 0.0  # of the difference between two rows, for one seed
    degrees: int = 0

    @classmethod
    def of(cls, rows: Sequence[Scores]) -> "Pool":
        """From the seeds that all rows share. A row that is far less steady than the others is left out."""
        members = [number for number, row in enumerate(rows) if len(row) > 1]
        if len(members) < 3:
            return cls()
        seeds = [seed for seed in rows[members[0]] if all(seed in rows[member] for member in members)]
        table = np.array([[rows[member][seed].value for seed in seeds] for member in members])
        degrees = len(seeds) - 1
        while degrees > 0 and len(table) > 2:
            count = len(table)
            residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
            squares = np.square(residuals).sum(1)
            own = squares.max() * count / (count - 1)  # what the sum would lose without the least steady row
            rest = max(squares.sum() - own, 0) / (count - 2)
            if not own or (rest and count * fdtrc(degrees, (count - 2) * degrees, own / rest) > RISK):
                degrees *= count - 1
                return cls(frozenset(members), 2 * float(squares.sum()) / degrees, degrees)
            table = np.delete(table, squares.argmax(), 0)
            del members[squares.argmax()]
        return cls()

    def apply(self, gap: Estimate, first: int, second: int) -> Estimate:
        """Give the difference between two of the rows the pool's spread, unless its own is larger."""
        noise = gap.noise
        if not {first, second} <= self.rows or noise is None or noise.folds or self.degrees < gap.n:
            return gap
        of_seeds = max(noise.seeds + noise.either, self.variance / gap.n)
        parts = (of_seeds, self.degrees), (noise.images, noise.units - 1)
        degrees = _combine_degrees(noise.images + of_seeds, *parts) or self.degrees
        return replace(gap, noise=replace(noise, seeds=of_seeds - noise.either, degrees=degrees))


def find_significant(p_values: Sequence[float], family: int) -> list[bool]:
    """Which tests are significant, by Holm's method. The rest of the `family` counts as not significant."""
    significant = [False] * len(p_values)
    for rank, test in enumerate(np.argsort(p_values, kind="stable").tolist()):
        if p_values[test] > RISK / (family - rank):
            break
        significant[test] = True
    return significant
