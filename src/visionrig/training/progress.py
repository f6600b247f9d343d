"""Where a run stands. With the learner's state, this is all that a resume needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_SAMPLES = "samples"


@dataclass
class Progress:
    step: int = 0
    closed: int = 0  # the last step whose row has been written, after any validation that it called for
    best_step: int = 0
    best_score: float | None = None
    since_best: int = 0  # validations
    seconds: float = 0.0
    row_sums: dict[str, float] = field(default_factory=dict)  # since the last row of metrics
    epoch_sums: dict[str, float] = field(default_factory=dict)  # since the last line of the log

    def add(self, values: Mapping[str, float], samples: int) -> None:
        for sums in (self.row_sums, self.epoch_sums):
            for name, value in {**values, _SAMPLES: 1}.items():
                sums[name] = sums.get(name, 0.0) + value * samples

    def judge(self, score: float | None, higher_is_better: bool) -> bool:
        """Note a validation's score, and say if its weights are the ones to keep.

        Of equals, or without scores, those are the latest: they have learnt for longer. A tie tries patience.
        """
        gain = 1.0
        if score is not None and self.best_score is not None:
            gain = score - self.best_score if higher_is_better else self.best_score - score
        self.since_best = 0 if gain > 0 else self.since_best + 1
        if gain >= 0:
            self.best_step, self.best_score = self.step, score
        return gain >= 0


def take_means(sums: dict[str, float]) -> dict[str, float]:
    """The means over samples, after which the sums start again."""
    samples = sums.pop(_SAMPLES)
    return {f"train/{name}": sums.pop(name) / samples for name in list(sums)}
