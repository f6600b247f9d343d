"""The loss and the other values that a task logs in a step, on their way from the device to the host."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from visionrig.distributed.ranks import Ranks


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


def gathered(steps: Sequence[StepValues], ranks: Ranks) -> list[StepValues]:
    """The steps' values as floats, added up over the ranks in their order, so that the sums repeat.

    They are copied from the device all at once, so that no single step has to wait for it.
    """
    tensors = [
        each.reshape(()) for step in steps for each in step.shares.values() if isinstance(each, Tensor)
    ]
    floats = iter(torch.stack(tensors).cpu().double().tolist() if tensors else ())

    def on_host(share: Any) -> float:
        return next(floats) if isinstance(share, Tensor) else float(share)

    own = [
        replace(step, shares={name: on_host(each) for name, each in step.shares.items()}) for step in steps
    ]
    sums = [StepValues(step.total) for step in steps]
    for of_rank in ranks.all_gather(own):
        for total, step in zip(sums, of_rank, strict=True):
            total.add(step.shares, step.samples)
    return sums
