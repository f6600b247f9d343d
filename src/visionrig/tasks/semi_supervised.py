"""Learning from a few labelled images and many unlabelled ones."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import join_batches
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.streams import Batches, Stream, Together
from visionrig.errors import UserError
from visionrig.models.parameters import update_average
from visionrig.ranges import Fraction
from visionrig.tasks.classification import Classification
from visionrig.tasks.needs import Needs

_SURE = 0.95


class _SemiSupervised(Classification):
    """A batch is a labelled one, then one from each pool of unlabelled images, which has a `strong` view."""

    needs = Needs(sets="unlabelled", views="strong")
    ratio: int
    weight: float

    def stream(self, feed: Feed) -> Stream:
        """An epoch is one pass over the unlabelled images."""
        pools = [(feed, feed.data.rows("unlabelled"))]
        pools += [(own, own.data.rows("train")) for own in feed.sets.values()]
        total = sum(len(rows) for _, rows in pools)
        if not total:
            raise UserError(
                "There are no unlabelled images. Hide labels with split=few_labels split.labels=N, or add a "
                "folder with +dataset@sets.unlabelled=unlabelled sets.unlabelled.root=…"
            )
        size = self.ratio * feed.settings.batch_size
        batches = math.ceil(total / size)
        unlabelled = [
            own.without_labels().training(
                rows,
                f"unlabelled {number}",
                batch_size=max(feed.world, round(size * len(rows) / total)),
                batches=batches,
                views=["strong"],
            )
            for number, (own, rows) in enumerate(pools)
            if len(rows) and self.weight
        ]
        return Together([feed.training(batches=batches), *unlabelled])

    def forward(self, batch: Batches, progress: float) -> dict[str, Tensor]:
        labelled, *pools = batch.parts
        if not pools:
            return self.supervise(self.model(labelled.images).float(), labelled.targets)
        unlabelled = join_batches(pools)
        with torch.no_grad():
            guessed = self.logits(unlabelled.images).softmax(1)
        torch.clear_autocast_cache()  # Older torch would reuse those weights' casts, without gradients.
        logits = self.model(torch.cat([labelled.images, unlabelled.views["strong"]])).float()
        values = self.supervise(logits[: len(labelled)], labelled.targets)
        consistency, confident = self._consistency(logits[len(labelled) :], guessed)
        values["loss"] = values["loss"] + self._weight_at(progress) * consistency
        return {**values, "consistency": consistency, "confident": confident.float().mean()}

    @abstractmethod
    def _consistency(self, logits: Tensor, guessed: Tensor) -> tuple[Tensor, Tensor]:
        """How far the strong view's logits are from the weak view's probabilities, and which were sure."""

    def _weight_at(self, progress: float) -> float:
        return self.weight


@dataclass(eq=False, repr=False, kw_only=True)
class FixMatch(_SemiSupervised):
    """A confident guess on the weak view becomes the strong view's label (Sohn et al.)."""

    ratio: PositiveInt = 7
    weight: NonNegativeFloat = 1.0
    threshold: Fraction = _SURE

    def stream(self, feed: Feed) -> Stream:
        if not all("strong" in own.train_views for own in (feed, *feed.sets.values())):
            raise UserError("FixMatch needs a view called strong, as aug=weak_strong has.")
        return super().stream(feed)

    def _consistency(self, logits: Tensor, guessed: Tensor) -> tuple[Tensor, Tensor]:
        confidence, labels = guessed.max(1)
        confident = confidence >= self.threshold
        return (functional.cross_entropy(logits, labels, reduction="none") * confident).mean(), confident


@dataclass(eq=False, repr=False, kw_only=True)
class MeanTeacher(_SemiSupervised):
    """The model learns to agree with a running average of itself, which answers (Tarvainen and Valpola).

    As in the authors' code, the teacher makes its targets in training mode, with dropout and batch
    statistics.
    """

    traits = replace(Classification.traits, answered_by="teacher")

    ratio: PositiveInt = 3
    weight: NonNegativeFloat = 3.0
    decay: Fraction = 0.99
    ramp_up: Fraction = 0.3

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.teacher = copy.deepcopy(model).requires_grad_(False)

    def after_step(self, batches: Sequence[Any], step: int) -> None:
        update_average(self.teacher, self.model, 1 - min(self.decay, step / (step + 1)))

    def _consistency(self, logits: Tensor, guessed: Tensor) -> tuple[Tensor, Tensor]:
        return (logits.softmax(1) - guessed).square().sum(1).mean(), guessed.amax(1) >= _SURE

    def _weight_at(self, progress: float) -> float:
        remaining = max(0.0, 1 - progress / self.ramp_up) if self.ramp_up else 0.0
        return self.weight * math.exp(-5 * remaining**2)
