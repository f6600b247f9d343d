"""One way to call any metric: one of ours, a plain function, or one of torchmetrics."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from visionrig.errors import UserError, some


class MetricError(UserError):
    """A fault that no other images would mend."""


class Metric(ABC):
    """It works in two stages, because the pixels of all the masks in a part would not fit in memory."""

    higher_is_better: bool | None = None
    keeps_outputs = False  # whether a summary is as large as the outputs

    @abstractmethod
    def summarize(self, outputs: Any, targets: Any) -> Any:
        """What `score` needs to know of some samples."""

    @abstractmethod
    def score(self, summaries: Sequence[Any]) -> Any:
        """The value over all the samples of these summaries, in their order."""


class FunctionMetric(Metric):
    keeps_outputs = True

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def summarize(self, outputs: Any, targets: Any) -> Any:
        return outputs, targets

    def score(self, summaries: Sequence[Any]) -> Any:
        """The function gets copies, so that it cannot change what the next metric sees."""
        outputs, targets = (
            torch.cat(parts) if isinstance(parts[0], Tensor) else copy.deepcopy(parts[0])
            for parts in zip(*summaries, strict=True)
        )
        return self.function(outputs, targets)


class TorchMetric(Metric):
    def __init__(self, metric: Any, name: str) -> None:
        self.metric = metric
        self.name = name
        # Whole parts are scored on each rank, so there is nothing for it to gather.
        metric.sync_on_compute = False
        metric.distributed_available_fn = bool
        bases = type(metric).__mro__
        stock = [base for base in bases if base.__module__.startswith("torchmetrics.classification")]
        self._binary = bool(stock) and stock[0].__name__.startswith("Binary")
        self._wants_chances = bool(stock)

    def summarize(self, outputs: Any, targets: Any) -> Any:
        # torchmetrics would take logits for probabilities if they all happened to lie between 0 and 1.
        if self._wants_chances and outputs.shape == targets.shape:  # These are label sets.
            outputs = outputs.sigmoid()
        elif self._wants_chances:
            if self._binary and outputs.shape[1] != 2:
                raise MetricError(
                    f"metrics.{self.name} is for two classes, and there are {outputs.shape[1]}."
                )
            outputs = outputs.softmax(1)[:, 1] if self._binary else outputs.softmax(1)
        metric = self.metric.clone()
        try:
            metric.update(outputs, targets)
        except (ValueError, RuntimeError, TypeError) as error:
            if not type(metric).__module__.startswith("torchmetrics."):
                raise
            raise MetricError(f"metrics.{self.name} cannot score this task's outputs: {error}") from None
        return metric

    def score(self, summaries: Sequence[Any]) -> Any:
        whole = summaries[0].clone()
        for summary in summaries[1:]:
            whole.merge_state(summary)
        return whole.compute()


def as_metric(built: Any, name: str) -> Metric:
    if isinstance(built, Metric):
        return built
    metric: Metric
    if hasattr(built, "merge_state"):
        metric = adapted = TorchMetric(built, name)
        if built.full_state_update is not False:  # torchmetrics cannot merge the states of such a class.
            metric = FunctionMetric(lambda outputs, targets: adapted.summarize(outputs, targets).compute())
    elif callable(built):
        metric = FunctionMetric(built)
    else:
        raise MetricError(
            f"metrics.{name} must be a torchmetrics class or a function of outputs and targets, but it "
            f"builds a {type(built).__name__}."
        )
    metric.higher_is_better = getattr(built, "higher_is_better", None)
    return metric


def as_number(value: Any, name: str) -> float:
    """Of a metric that gives several values by name, the one that is named as its entry is."""
    if isinstance(value, Mapping):
        if name not in value:
            raise MetricError(
                f"metrics.{name} gives several values. Name its entry after one: {some(value, 20)}."
            )
        value = value[name]
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
        raise MetricError(
            f"metrics.{name} must give one number, not a {type(value).__name__}{shape}."
        ) from None
