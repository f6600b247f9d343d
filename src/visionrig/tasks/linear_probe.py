"""A new head that learns from a frozen backbone's features: by itself, or as the start of fine-tuning."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError
from visionrig.models.averaging import Averaging
from visionrig.models.head import check_logits, ends_in_linear_layer, head_of
from visionrig.tasks.classification import Classification
from visionrig.tasks.features import FeatureTable, fit_to_features, with_table
from visionrig.tasks.needs import Needs

_INSTEAD = "task=classification model.freeze=true runs the backbone in every epoch instead."


@dataclass(eq=False, repr=False, kw_only=True)
class LinearProbe(Classification):
    needs = Needs()
    traits = replace(Classification.traits, learns_from_features=True)
    eval_settings = predict_settings = export_settings = ()
    can_resize = False

    tta: Averaging = field(default="none", init=False)  # Features have no other views.

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        model.requires_grad_(False)
        head_of(model).requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.eval()
        return self

    def logits(self, images: Tensor) -> Tensor:
        """Of images, or of their features."""
        network = head_of(self.model) if images.ndim == 2 else self.model
        return check_logits(network(images), len(images), len(self.classes))

    def stream(self, feed: Feed) -> Stream:
        train = list(map(type, feed.train_pipeline.steps.values()))
        evaluation = list(map(type, feed.eval_pipeline.steps.values()))
        if train != evaluation or feed.data.is_random or feed.shape != feed.eval_shape:
            raise UserError(
                f"A linear probe sees each image once, so it cannot be augmented. Use aug=none. {_INSTEAD}"
            )
        return self._on_features(feed.training(), feed, "train")

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        return [self._on_features(loader, feed, part) for loader in super().evaluation(feed, part)]

    def _on_features(self, loader: Loader, feed: Feed, part: str) -> Loader:
        """Training and validation have one table, which all folds and splits of them can then share."""
        if not ends_in_linear_layer(self.model, feed.eval_shape):
            raise UserError(f"A linear probe needs a model that ends in a linear layer. {_INSTEAD}")
        if not feed.trains:
            return loader
        parts = ["test"] if part == "test" else ["train", "val"]
        rows = np.unique(np.concatenate([feed.data.rows(name) for name in parts]))
        return with_table(loader, FeatureTable(self.model, feed, rows))


@dataclass(eq=False, repr=False, kw_only=True)
class ProbeThenFinetune(Classification):
    """Fine-tuning that starts from a fitted head (LP-FT; Kumar et al., 2022).

    A random head would send large, meaningless gradients into the backbone, which later steps must undo.
    """

    probe_images: PositiveInt = 32
    probe_decay: PositiveFloat = 0.01

    def stream(self, feed: Feed) -> Stream:
        if not ends_in_linear_layer(self.model, feed.eval_shape):
            raise UserError(
                "Only a model that ends in a linear layer can have it fitted. Use task=classification."
            )
        return super().stream(feed)

    def initialize(self, feed: Feed, *, from_scratch: bool) -> None:
        fit_to_features(self.model.eval(), feed, self.probe_images, self.probe_decay, self.label_smoothing)
