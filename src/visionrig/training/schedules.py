"""Learning-rate schedules: factors that depend on the step and the run's length, and keep no state."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from visionrig.ranges import BelowOne, Fraction

Schedule = Callable[[int, int, int], float]  # (step, total steps, steps in an epoch) to a factor

Moment = NonNegativeInt | BelowOne  # whole epochs, or a fraction of the run


def constant(warmup: Moment = 0) -> Schedule:
    return _after_warmup(warmup, lambda progress: 1.0)


def linear(warmup: Moment = 0, final: Fraction = 0.0) -> Schedule:
    return _after_warmup(warmup, lambda progress: 1 + (final - 1) * progress)


def cosine(warmup: Moment = 0, final: Fraction = 0.0) -> Schedule:
    return _after_warmup(warmup, lambda progress: _half_cosine(1, final, progress))


def step(
    warmup: Moment = 0,
    milestones: Sequence[PositiveInt | Annotated[float, Field(gt=0, lt=1)]] = (0.5, 0.75),
    gamma: PositiveFloat = 0.1,
) -> Schedule:
    warming = constant(warmup)

    def factor(step: int, total: int, epoch: int) -> float:
        passed = sum(step >= _steps(at, total, epoch) for at in milestones)
        return warming(step, total, epoch) * gamma**passed

    return factor


def onecycle(warmup: Moment = 0.25, initial: Fraction = 0.04, final: Fraction = 0.0) -> Schedule:
    """Up and down along cosines (Smith). Momentum is not cycled."""

    def factor(step: int, total: int, epoch: int) -> float:
        peak = _steps(warmup, total, epoch)
        if step < peak:
            return _half_cosine(initial, 1, step / peak)
        return _half_cosine(1, final, (step - peak) / (total - peak))

    return factor


def _steps(moment: float, total: int, epoch: int) -> int:
    return moment * epoch if isinstance(moment, int) else round(moment * total)


def _half_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _after_warmup(warmup: float, shape: Callable[[float], float]) -> Schedule:
    def factor(step: int, total: int, epoch: int) -> float:
        warm = _steps(warmup, total, epoch)
        return (step + 1) / (warm + 1) if step < warm else shape((step - warm) / (total - warm))

    return factor
