"""Losses that compare logits with classes.

Each takes [N, classes] logits with [N] class numbers or [N, classes] probabilities, and also
[N, classes, H, W] logits with [N, H, W] class numbers.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from visionrig.errors import UserError, suggest
from visionrig.ranges import BelowOne

IGNORE_INDEX = -100  # the target of a pixel that does not count, which is what torch's losses expect

ClassWeights = Literal["balanced"] | list[NonNegativeFloat] | dict[str | int, NonNegativeFloat] | None


class ClassLoss(nn.Module):
    """Works on a row for each image or pixel. Ignored rows are masked, so no GPU is waited for."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if targets.is_floating_point():
            return self.of_rows(logits, targets, soft=True)
        rows, labels = logits.movedim(1, -1).flatten(0, -2), targets.flatten()
        return self.of_rows(rows, one_hot(labels, rows.shape[1]), soft=False)

    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        """Both are [rows, classes]. The truth is one-hot unless it is `soft`, and all 0 if ignored."""
        raise NotImplementedError


class CrossEntropy(ClassLoss):
    """Gives what torch's does, which has no deterministic CUDA kernel for masks."""

    def __init__(
        self,
        weight: ClassWeights = None,
        label_smoothing: BelowOne = 0.0,
        class_counts: Tensor | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.weight = nn.Buffer(class_weights(weight, class_counts, classes), persistent=False)

    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        entropies = -(smooth_labels(truth, self.label_smoothing) * self.weight * logits.log_softmax(1)).sum()
        return entropies / (len(truth) if soft else (truth * self.weight).sum().clamp(min=1e-12))


class Focal(ClassLoss):
    """The mean of −weight × (1 − p)^gamma × log p, where p is the softmax probability of the true class.

    For label sets, p is each label's own sigmoid probability of being what it is.
    """

    def __init__(
        self,
        gamma: NonNegativeFloat = 2.0,
        weight: ClassWeights = None,
        label_smoothing: BelowOne = 0.0,
        class_counts: Tensor | None = None,
        classes: Sequence[str] = (),
        multilabel: bool = False,
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.label_smoothing = label_smoothing
        self.multilabel = multilabel
        self.weight = nn.Buffer(class_weights(weight, class_counts, classes), persistent=False)

    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        if self.multilabel:
            truth = truth + self.label_smoothing * (0.5 - truth)
            given, withheld = (nn.functional.logsigmoid(signed) for signed in (logits, -logits))
            return -(self._terms(truth, given) + self._terms(1 - truth, withheld)).mean()
        terms = self._terms(smooth_labels(truth, self.label_smoothing), logits.log_softmax(1))
        return -terms.sum() / truth.sum().clamp(min=1)

    def _terms(self, truth: Tensor, log_chances: Tensor) -> Tensor:
        # At p = 1, a gamma below 1 would have an infinite slope.
        focus = (-log_chances.expm1()).clamp(min=1e-12) ** self.gamma
        return truth * self.weight * focus * log_chances


class BinaryCrossEntropy(ClassLoss):
    """The mean over samples and classes, as torch's `BCEWithLogitsLoss` gives it for one-hot targets."""

    def __init__(self, label_smoothing: BelowOne = 0.0, multilabel: bool = False) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.multilabel = multilabel

    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        if self.multilabel:
            truth = truth + self.label_smoothing * (0.5 - truth)
            return nn.functional.binary_cross_entropy_with_logits(logits, truth)
        smoothed = smooth_labels(truth, self.label_smoothing)
        terms = nn.functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
        return (terms.mean(1) * truth.sum(1)).sum() / truth.sum().clamp(min=1)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Unlike torch's, it does not wait for the GPU, and gives zeros for an ignored label."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def smooth_labels(truth: Tensor, amount: float) -> Tensor:
    return truth * (1 - amount) + truth.mean(1, keepdim=True) * amount if amount else truth


def class_weights(weight: ClassWeights, counts: Tensor | None, classes: Sequence[str]) -> Tensor:
    """`counts` has the training samples of each class. Balanced weights are those of scikit-learn."""
    if weight is None:
        return torch.ones(())
    if isinstance(weight, str):
        assert counts is not None
        return torch.where(counts > 0, counts.sum() / (counts.count_nonzero() * counts), 0)
    if isinstance(weight, dict):
        named = {str(name): value for name, value in weight.items()}
        if unknown := [name for name in named if name not in classes]:
            raise UserError(
                f"loss.weight names '{unknown[0]}', which is no class. {suggest(unknown[0], classes)}"
            )
        weight = [named.get(name, 1.0) for name in classes]
    if classes and len(weight) != len(classes):
        raise UserError(f"loss.weight has {len(weight)} weights, and there are {len(classes)} classes.")
    if not any(weight):
        raise UserError("loss.weight is 0 for every class, so nothing would be learnt.")
    return torch.tensor(weight, dtype=torch.float32)


def soft_dice(chances: Tensor, truth: Tensor) -> Tensor:
    """One less the Dice overlap of two [pixels, classes], on average over the classes that the batch has."""
    chances = chances * truth.sum(1, keepdim=True)
    sizes = truth.sum(0)
    missed = 1 - 2 * (chances * truth).sum(0) / (chances.sum(0) + sizes).clamp(min=1)
    return (missed * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1)


class Dice(ClassLoss):
    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        return soft_dice(logits.softmax(1), truth)


class DiceCrossEntropy(CrossEntropy):
    def __init__(
        self,
        dice: NonNegativeFloat = 1.0,
        cross_entropy: NonNegativeFloat = 1.0,
        weight: ClassWeights = None,
        label_smoothing: BelowOne = 0.0,
        class_counts: Tensor | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__(weight, label_smoothing, class_counts, classes)
        self.dice = dice
        self.cross_entropy = cross_entropy

    def of_rows(self, logits: Tensor, truth: Tensor, *, soft: bool) -> Tensor:
        entropy = super().of_rows(logits, truth, soft=soft)
        return self.cross_entropy * entropy + self.dice * soft_dice(logits.softmax(1), truth)
