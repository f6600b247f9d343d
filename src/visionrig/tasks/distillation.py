"""A student that learns from the labels and a teacher's softened probabilities (Hinton et al., 2015)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.streams import Batches, Stream, Together
from visionrig.errors import UserError
from visionrig.losses.chosen import supervised
from visionrig.ranges import BelowOne, Fraction
from visionrig.tasks.classification import Averaging, Classification, Monitor
from visionrig.tasks.teacher import Teacher


class Distillation(Classification):
    """The teacher is no submodule, so it is neither trained nor saved. Only training needs it."""

    can_resize = False
    taught_by: Tensor

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        teacher: str,
        weight: Fraction = 0.9,
        temperature: PositiveFloat = 2.0,
        trust_code: bool = False,
        label_smoothing: BelowOne = 0.0,
        tta: Averaging = "none",
        monitor: Monitor = "top1",
    ) -> None:
        super().__init__(model, classes, label_smoothing, tta, monitor)
        self.teacher_name, self.trust_code = teacher, trust_code
        self.weight, self.temperature = weight, temperature
        self.taught_by = nn.Buffer(torch.zeros(32, dtype=torch.uint8))  # the digest of the teacher's weights

    def learn_from(self, teacher: Teacher) -> None:
        self.teacher = teacher
        self.taught_by.copy_(torch.tensor(list(teacher.digest)))

    def stream(self, feed: Feed) -> Stream:
        if bytes(self.taught_by.tolist()) != self.teacher.digest:
            raise UserError(
                f"{self.teacher_name} has other weights than when this run began. Use another name."
            )
        own = self.teacher.prepared_for(feed)
        return Together([each.training() for each in ([feed] if own is feed else [feed, own])])

    def forward(self, batch: Batches, progress: float) -> dict[str, Tensor]:
        logits, taught = self.logits(batch.parts[0].images), self.teacher(batch.parts[-1].images)
        values = supervised(logits, batch.parts[0].targets, self.chosen_loss, self.label_smoothing)
        student, teacher = ((each / self.temperature).log_softmax(1) for each in (logits, taught))
        # The square keeps the gradient's size the same at any temperature.
        divergence = (
            functional.kl_div(student, teacher, reduction="batchmean", log_target=True) * self.temperature**2
        )
        loss = (1 - self.weight) * values["loss"] + self.weight * divergence
        return {**values, "loss": loss, "distillation": divergence}
