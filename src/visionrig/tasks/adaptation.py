"""Learning from one domain's labels, for another domain whose labels are not seen."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Batches, Stream, Together
from visionrig.data.subset import within_classes
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError
from visionrig.losses.features import coral, reversed_gradient
from visionrig.models.head import Features
from visionrig.tasks.classification import Classification
from visionrig.tasks.needs import Needs


@dataclass(eq=False, repr=False, kw_only=True)
class Adaptation(Classification):
    """`val` scores the source, and `test` the target."""

    needs = Needs(sets="target")
    keeps_last = True
    predicts_on = "target"

    method: Literal["source_only", "dann", "coral"] = "dann"
    weight: NonNegativeFloat = 1.0
    layer: str | int | None = None
    critic_width: PositiveInt = 256

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.features = Features(model, self.layer)
        if self.method == "dann":
            width = self.critic_width
            self.critic = nn.Sequential(nn.Linear(self.features.width, width), nn.ReLU(), nn.Linear(width, 1))

    def stream(self, feed: Feed) -> Stream:
        """An epoch is one pass over the source."""
        self.evaluation(feed, "test")  # This refuses a target that cannot be scored now, not at the end.
        batches = math.ceil(feed.data.counts["train"] / feed.settings.batch_size)
        source = feed.training(batches=batches)
        if self.method == "source_only":
            return Together([source])
        return Together([source, _target(feed).without_labels().training(stream="target", batches=batches)])

    def forward(self, batch: Batches, progress: float) -> dict[str, Tensor]:
        source = batch.parts[0]
        logits = self.logits(torch.cat([part.images for part in batch.parts]))
        features = self.features.take()
        values = self.supervise(logits[: len(source)], source.targets)
        if self.method == "coral":
            values["coral"] = coral(features[: len(source)], features[len(source) :])
            values["loss"] = values["loss"] + self.weight * values["coral"]
        elif self.method == "dann":
            strength = self.weight * (2 / (1 + math.exp(-10 * progress)) - 1)
            verdicts = self.critic(reversed_gradient(features, strength)).float()[:, 0]
            in_target = (torch.arange(len(features), device=features.device) >= len(source)).float()
            values["domain_loss"] = functional.binary_cross_entropy_with_logits(verdicts, in_target)
            values["domain_top1"] = ((verdicts > 0) == in_target).float().mean()
            values["loss"] = values["loss"] + values["domain_loss"]
        return values

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        if part == "val":
            return super().evaluation(feed, part)
        target = _target(feed)
        if target.data.kind != LABELS:
            return []
        data = within_classes(target.data, self.classes, "sets.target")
        # Without a test part, the field's custom is to score the very images that were adapted to.
        return [replace(target, data=data).evaluation(data.rows("test" if data.counts["test"] else "train"))]


def _target(feed: Feed) -> Feed:
    if "target" not in feed.sets:
        raise UserError("Adaptation needs a second dataset, as in +dataset@sets.target=usps.")
    if feed.sets["target"].data.counts["val"]:
        raise UserError("The target's labels must choose nothing, so sets.target needs the split 'none'.")
    return feed.sets["target"]
