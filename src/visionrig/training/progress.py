"""Where a run stands, and the values that its task logs on their way from the device to a row of metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from visionrig.distributed.ranks import Ranks

# The sums of logged values have two kinds of extra key. One counts all the samples. The other, followed by a
# value's name, counts the samples for which that value was not logged.
_SAMPLES, _LACKING = "samples", "samples without "


@dataclass
class StepValues:
    """One rank's values of one step. A task may log a value for some batches only."""

    total: int  # the samples in the step, on all ranks together
    shares: dict[str, Any] = field(default_factory=dict)  # each mean, times its samples' share of `total`
    samples: Counter[str] = field(default_factory=Counter)  # how many samples each value was logged for

    def add(self, shares: Mapping[str, Any], samples: int | Mapping[str, int]) -> None:
        for name, share in shares.items():
            # It is copied because it is read later, and it may be a parameter that has changed by then.
            share = share.detach().clone() if isinstance(share, Tensor) else share
            self.shares[name] = self.shares[name] + share if name in self.shares else share
            self.samples[name] += samples if isinstance(samples, int) else samples[name]

    def settle(self) -> None:
        """Call this once the step is over, before the values are put aside."""
        self.shares = {name: for_later(share) for name, share in self.shares.items()}


def for_later(value: Tensor | float) -> Tensor | float:
    """The value in the form that is cheapest to keep. Reading it from a GPU would make the step wait.

    On the CPU, even a tiny tensor can split the space that the step's activations have left. The next step
    then takes new space, and the process grows by a feature map at every step.
    """
    return float(value) if isinstance(value, Tensor) and value.is_cpu else value


def gather_values(steps: Sequence[StepValues], ranks: Ranks) -> list[StepValues]:
    """The steps' values as floats, added up over the ranks in their order, so that the sums repeat.

    They are copied from the device all at once, so that no single step has to wait for it.
    """
    shares = [share for step in steps for share in step.shares.values()]
    tensors = [share.reshape(()) for share in shares if isinstance(share, Tensor)]
    floats = iter(torch.stack(tensors).cpu().double().tolist() if tensors else ())
    for step in steps:
        for name, share in step.shares.items():
            step.shares[name] = next(floats) if isinstance(share, Tensor) else float(share)
    sums = [StepValues(step.total) for step in steps]
    for of_rank in ranks.all_gather(steps):
        for total, step in zip(sums, of_rank, strict=True):
            total.add(step.shares, step.samples)
    return sums


@dataclass
class Progress:
    """The names of these fields are keys of the stored checkpoints."""

    step: int = 0
    closed: int = 0  # the last step whose row has been written, after any validation that it called for
    best_step: int = 0
    best_score: float | None = None
    since_best: int = 0  # validations
    seconds: float = 0.0
    row_sums: dict[str, float] = field(default_factory=dict)  # since the last row of metrics
    epoch_sums: dict[str, float] = field(default_factory=dict)  # since the last line of the log

    def add(self, step: StepValues) -> None:
        # A task's own value called "samples" gets a space, which keeps it apart from our count.
        keys = {name: f"{name} " if name == _SAMPLES else name for name in step.shares}
        logged = {key: (step.shares[name], step.samples[name]) for name, key in keys.items()}
        for sums in (self.row_sums, self.epoch_sums):
            earlier = sums.get(_SAMPLES, 0.0)
            for key in dict.fromkeys([*_names(sums), *logged]):
                share, samples = logged.get(key, (0.0, 0))
                if lacking := step.total - samples + (0 if key in sums else earlier):
                    sums[_LACKING + key] = sums.get(_LACKING + key, 0.0) + lacking
                sums[key] = sums.get(key, 0.0) + share * step.total
            sums[_SAMPLES] = earlier + step.total

    def record_score(self, score: float | None, higher_is_better: bool) -> bool:
        """Note a validation's score, and say if its weights are the ones to keep.

        Of equal scores, or without any, the latest weights are kept, because they have learnt for longer. An
        equal score still counts as no improvement for early stopping.
        """
        gain = 1.0
        if score is not None and self.best_score is not None:
            gain = score - self.best_score if higher_is_better else self.best_score - score
        self.since_best = 0 if gain > 0 else self.since_best + 1
        if gain >= 0:
            self.best_step = self.step
            self.best_score = score
        return gain >= 0


def take_means(sums: dict[str, float]) -> dict[str, float]:
    """Each value's mean over the samples that it was logged for. The sums then start again."""
    means = {
        f"train/{name.rstrip()}": sums[name] / (sums[_SAMPLES] - sums.get(_LACKING + name, 0))
        for name in _names(sums)
    }
    sums.clear()
    return means


def _names(sums: Mapping[str, float]) -> list[str]:
    return [name for name in sums if name != _SAMPLES and not name.startswith(_LACKING)]
