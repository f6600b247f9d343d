"""Embeddings under which images of one identity lie close, for identities that training never saw."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.order import identity_batches
from visionrig.data.loading.streams import Stream
from visionrig.data.subset import relabel
from visionrig.errors import UserError
from visionrig.losses.chosen import supervised
from visionrig.losses.triplet import batch_hard
from visionrig.metrics.retrieval import Retrieval
from visionrig.models.head import Features
from visionrig.models.outputs import checked_logits
from visionrig.ranges import BelowOne
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Pictures, Records, Task
from visionrig.viz.retrieval import nearest_matches
from visionrig.viz.samples import Samples


class Reidentification(Task):
    """The embedding is what the model's head takes in. The views share the model, and theirs are joined."""

    needs = Needs(views="*", known_classes=False)
    compares_with = "classes"

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        instances: Annotated[int, Field(ge=2)] = 4,
        margin: NonNegativeFloat = 0.3,
        triplet_weight: NonNegativeFloat = 1.0,
        identity_weight: NonNegativeFloat = 1.0,
        label_smoothing: BelowOne = 0.1,
        monitor: Literal["map", "rank1"] = "map",
    ) -> None:
        super().__init__(model)
        self.classes, self.instances, self.margin, self.monitor = classes, instances, margin, monitor
        self.triplet_weight, self.identity_weight = triplet_weight, identity_weight
        self.label_smoothing, self.features = label_smoothing, Features(model)

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """The head has an output for each identity in training, and knows nothing of the others."""
        trained = np.unique(feed.data.labels[feed.data.rows("train")])
        return {"classes": [feed.data.classes[label] for label in trained]}

    def trial(self, images: Tensor) -> Tensor:
        return checked_logits(self.model(images), len(images), len(self.classes))

    def stream(self, feed: Feed) -> Stream:
        feed = replace(feed, data=relabel(feed.data, self.classes))
        size, rows = feed.settings.batch_size, feed.data.rows("train")
        identities, known = size // self.instances, len(self.classes)
        if size % (self.instances * feed.world) or not 2 * feed.world <= identities <= known:
            raise UserError(
                f"loader.batch_size={size} must be task.instances={self.instances} times a number of "
                f"identities: at least 2 and equally many for each rank, of the {known} in training."
            )
        if feed.settings.balanced:
            raise UserError("loader=balanced has no effect: these batches are balanced by identity anyway.")
        order = partial(identity_batches, identities, self.instances)
        return feed.training(batches=max(1, len(rows) // size), views=list(feed.train_views), order=order)

    def _embed(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The joined features, and each view's logits."""
        outputs = [
            (self.model(each).float(), self.features.take()) for each in (batch.images, *batch.views.values())
        ]
        return torch.cat([features for _, features in outputs], dim=1), [logits for logits, _ in outputs]

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        features, logits = self._embed(batch)
        targets = batch.targets.repeat(len(logits))
        values = supervised(torch.cat(logits), targets, self.chosen_loss, self.label_smoothing)
        identity, triplet = values["loss"], batch_hard(features, batch.targets, self.margin)
        loss = self.identity_weight * identity + self.triplet_weight * triplet
        return {**values, "loss": loss, "identity": identity, "triplet": triplet}

    def observe(self, batch: Batch, final: bool) -> Records:
        # Without cameras, each image counts as taken by one of its own.
        cameras, queries = batch.extras.get("camera", batch.rows), batch.extras.get("query", batch.rows < 0)
        embeddings = functional.normalize(self._embed(batch)[0])
        return {
            **self.for_metrics(embeddings, batch.targets),
            "embeddings": embeddings,
            "identities": batch.targets,
            "cameras": torch.from_numpy(cameras),
            "is_query": torch.from_numpy(queries),
        }

    def score(self, records: Records) -> dict[str, float]:
        return _retrieval(records).metrics()

    def per_image(self, records: Records) -> dict[str, np.ndarray]:
        """The gallery is taken as given, so only the queries move a score."""
        (queries, metrics), count = _retrieval(records).by_query(), len(records["identities"])
        return {
            name: values.mean() + np.bincount(queries, values - values.mean(), count) * count / len(queries)
            for name, values in metrics.items()
        }

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        return [{"embedding": each} for each in functional.normalize(self._embed(batch)[0]).cpu().numpy()]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        return {"retrieval": nearest_matches(_retrieval(records), loader)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """Only the queries have an `average_precision`."""
        queries, metrics = _retrieval(records).by_query()
        precisions = dict(zip(queries.tolist(), metrics["map"].tolist(), strict=True))
        numbers = range(len(samples))
        return {
            "true_label": [data.caption(row) for data, row in map(samples.__getitem__, numbers)],
            "average_precision": list(map(precisions.get, numbers)),
        }

    def embeddings_of(self, batch: Batch) -> Tensor:
        return self._embed(batch)[0]

    def exported(self) -> tuple[nn.Module, str]:
        return _Embedder(self.model, self.features), "embedding"


class _Embedder(nn.Module):
    def __init__(self, model: nn.Module, features: Features) -> None:
        super().__init__()
        self.model, self.features = model, features

    def forward(self, images: Tensor) -> Tensor:
        self.model(images)
        return functional.normalize(self.features.take())


def _retrieval(records: Records) -> Retrieval:
    return Retrieval(**{name: values.numpy() for name, values in records.items()})
