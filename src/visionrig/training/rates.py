"""Setting an optimiser's rates before each step: by one of our factors, or by one of torch's schedulers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer

from visionrig.training.schedules import Schedule


class Rates:
    """No checkpoint holds their state. A resumed run gets it back by going through the past again."""

    watches: str | None = None  # the validation metric that they follow, if any

    def set_for(self, step: int) -> None:
        """Steps count from 0."""

    def follow(self, score: float) -> None:
        """Called after each validation, if they watch a metric."""

    def replay(self, steps: int, scores: Sequence[float]) -> None:
        with warnings.catch_warnings(action="ignore"):  # torch misses the optimiser's steps.
            self.set_for(max(0, steps - 1))
            for score in scores:
                self.follow(score)


class FactorRates(Rates):
    def __init__(
        self, schedule: Schedule, optimizer: Optimizer, total_steps: int, steps_per_epoch: int
    ) -> None:
        self._schedule = schedule
        self._optimizer = optimizer
        self._length = total_steps, steps_per_epoch
        self._base_rates = [group["lr"] for group in optimizer.param_groups]

    def set_for(self, step: int) -> None:
        factor = self._schedule(step, *self._length)
        for group, base_rate in zip(self._optimizer.param_groups, self._base_rates, strict=True):
            group["lr"] = base_rate * factor

    def replay(self, steps: int, scores: Sequence[float]) -> None:
        """A factor depends on nothing but the step."""


@dataclass
class SchedulerRates(Rates):
    scheduler: Any
    period: int  # the optimiser's steps to one of the scheduler's
    _taken: int = 0

    def set_for(self, step: int) -> None:
        while self._taken < step // self.period:
            self.scheduler.step()
            self._taken += 1
        # A user's function may have given one of numpy's numbers, which no checkpoint could hold.
        for group in self.scheduler.optimizer.param_groups:
            group["lr"] = float(group["lr"])


@dataclass
class PlateauRates(Rates):
    scheduler: Any
    watches: str | None

    def follow(self, score: float) -> None:
        self.scheduler.step(score)
