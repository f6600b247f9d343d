"""Metrics of [samples, classes] logits against class numbers. A sample is an image or a pixel.

They give what scikit-learn gives, also where a small part lacks some of the classes.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from visionrig.metrics.metric import FunctionMetric, Metric


def count_guesses(labels: np.ndarray, guesses: np.ndarray, classes: int) -> np.ndarray:
    """[3, classes] of how often each is guessed rightly, is the true one, and is the guess."""
    counted = labels[labels == guesses], labels, guesses
    return np.array([np.bincount(numbers, minlength=classes) for numbers in counted])


def precision_recall_f1(right: np.ndarray, true: np.ndarray, guessed: np.ndarray) -> dict[str, np.ndarray]:
    """For each class, from its counts. A share of nothing is NaN."""
    with np.errstate(invalid="ignore"):
        return {"precision": right / guessed, "recall": right / true, "f1": 2 * right / (true + guessed)}


class ClassMetric(Metric):
    """Marks the metrics that have a meaning only for classes."""


class _Counted(ClassMetric):
    higher_is_better = True

    def summarize(self, outputs: Tensor, targets: Tensor) -> np.ndarray:
        return count_guesses(targets.numpy(), outputs.numpy().argmax(1), outputs.shape[1]).astype(float)


class MacroF1(_Counted):
    """The mean over the classes that are among the labels or the guesses."""

    def score(self, summaries: Sequence[np.ndarray]) -> float:
        return float(np.nanmean(precision_recall_f1(*np.sum(summaries, axis=0))["f1"]))


class MatthewsCorrelation(_Counted):
    def score(self, summaries: Sequence[np.ndarray]) -> float:
        right, true, guessed = np.sum(summaries, axis=0)
        total = true.sum()
        spread = math.sqrt((total**2 - guessed @ guessed) * (total**2 - true @ true))
        return (right.sum() * total - true @ guessed) / spread if spread else 0.0


class Kappa(ClassMetric):
    higher_is_better = True

    def __init__(self, weights: Literal["linear", "quadratic"] | None = None) -> None:
        self.power = {None: 0, "linear": 1, "quadratic": 2}[weights]

    def summarize(self, outputs: Tensor, targets: Tensor) -> np.ndarray:
        """How often each distance between guess and label occurs, each label, and each guess."""
        labels, guesses = targets.numpy(), outputs.numpy().argmax(1)
        counted = (np.abs(labels - guesses), labels, guesses)
        return np.array([np.bincount(numbers, minlength=outputs.shape[1]) for numbers in counted], float)

    def score(self, summaries: Sequence[np.ndarray]) -> float:
        distances, true, guessed = np.sum(summaries, axis=0)
        grades = np.arange(len(true))
        costs = (grades > 0) * grades.astype(float) ** self.power
        by_chance = true @ costs[np.abs(grades[:, None] - grades)] @ guessed / true.sum()
        return 1 - distances @ costs / by_chance if by_chance else math.nan


class CalibrationError(ClassMetric):
    """The gap between confidence and accuracy in bins of equal width, weighted by size (Guo et al.)."""

    higher_is_better = False

    def __init__(self, bins: PositiveInt = 15) -> None:
        self.bins = bins

    def summarize(self, outputs: Tensor, targets: Tensor) -> np.ndarray:
        confidence, guesses = outputs.double().softmax(1).max(1)
        return self.fill_bins(confidence.numpy(), (guesses == targets).numpy())

    def fill_bins(self, confidence: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        """[3, bins] of the samples in each, the sum of their confidences, and how many are right."""
        bins = np.ceil(confidence.astype(float) * self.bins).astype(int).clip(1, self.bins) - 1
        return np.array([np.bincount(bins, weights, self.bins) for weights in (None, confidence, is_right)])

    def score(self, summaries: Sequence[np.ndarray]) -> float:
        samples, confidence, right = np.sum(summaries, axis=0)
        return np.abs(confidence - right).sum() / samples.sum()


class Auroc(FunctionMetric, ClassMetric):
    """The mean over the classes that are among the labels."""

    higher_is_better = True

    def __init__(self) -> None:
        super().__init__(_mean_auroc)


def _mean_auroc(outputs: Tensor, targets: Tensor) -> float:
    chances, labels = outputs.double().softmax(1).numpy(), targets.numpy()
    present = np.unique(labels)
    if len(present) < 2:
        return math.nan
    areas = []
    for label in present:
        own, others = chances[labels == label, label], np.sort(chances[labels != label, label])
        # The area is the chance that a sample of the class outranks one of the rest. A tie counts as half.
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas))
