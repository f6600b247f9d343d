"""How a metric's values are written: shares in percent, and with no more digits than mean something."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from visionrig.reports.statistics import Estimate

# These lie between 0 and 1 too, but nobody gives them in percent.
_NO_SHARES = ("r2", "kappa", "mcc", "auroc")


@dataclass(frozen=True)
class Unit:
    name: str
    percent: bool
    decimals: int

    @classmethod
    def of(
        cls, metric: str, higher_is_better: bool | None, values: Iterable[Estimate | None], name: str = ""
    ) -> "Unit":
        known = list(filter(None, values))
        margins = list(filter(None, (value.margin for value in known)))
        if higher_is_better and metric not in _NO_SHARES and all(0 <= value.mean <= 1 for value in known):
            return cls(name or metric, True, 2 if margins and median(margins) < 0.002 else 1)
        # The margin gets two digits. Without any, the mean gets four.
        sizes = margins or [abs(value.mean) / 100 for value in known if value.mean] or [1]
        return cls(name or metric, False, min(8, max(0, 1 - math.floor(math.log10(median(sizes))))))

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    def title(self, part: str = "") -> str:
        return f"{part} {self.name}{' (%)' if self.percent else ''}".strip()

    def number(self, value: float, sign: str = "") -> str:
        return f"{value * self.scale:{sign}z.{self.decimals}f}".replace("-", "−")

    def with_margin(self, value: Estimate | None, sign: str = "") -> str:
        if value is None:
            return "–"
        mean = self.number(value.mean, sign)
        return mean if value.margin is None else f"{mean} ± {self.number(value.margin)}"
