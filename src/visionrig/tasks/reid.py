"""Embeddings under which images of one identity lie close, for identities that training never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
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
from visionrig.losses.chosen import supervised_values
from visionrig.losses.features import batch_hard
from visionrig.metrics.retrieval import Retrieval
from visionrig.models.head import Features, check_logits
from visionrig.models.layers import Computed
from visionrig.ranges import BelowOne
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits
from visionrig.viz.samples import Samples
from visionrig.viz.sheets import contact_sheet

_QUERIES_SHOWN, _MATCHES_SHOWN = 6, 7


@dataclass(eq=False, repr=False)
class Reidentification(BuiltInTask):
    """The embedding is what the model's head takes in. The views share the model, and theirs are joined."""

    needs = Needs(views="*", known_classes=False)
    traits = Traits(compares_with="identities")

    classes: Sequence[str]
    instances: Annotated[int, Field(ge=2)] = 4
    margin: NonNegativeFloat = 0.3
    triplet_weight: NonNegativeFloat = 1.0
    identity_weight: NonNegativeFloat = 1.0
    label_smoothing: BelowOne = 0.1
    monitor: Literal["map", "rank1"] = "map"

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.features = Features(model)

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """The head has an output for each identity in training, and knows nothing of the others."""
        trained = np.unique(feed.data.labels[feed.data.rows("train")])
        return {"classes": [feed.data.classes[label] for label in trained]}

    def stream(self, feed: Feed) -> Stream:
        feed = replace(feed, data=relabel(feed.data, self.classes))
        size = feed.settings.batch_size
        identities = size // self.instances
        known = len(self.classes)
        if size % (self.instances * feed.world) or not 2 * feed.world <= identities <= known:
            raise UserError(
                f"loader.batch_size={size} must be task.instances={self.instances} times a number of "
                f"identities: at least 2 and equally many for each rank, of the {known} in training."
            )
        if feed.settings.balanced:
            raise UserError("loader=balanced has no effect: these batches are balanced by identity anyway.")
        order = partial(identity_batches, identities, self.instances)
        batches = max(1, feed.data.counts["train"] // size)
        return feed.training(batches=batches, views=list(feed.train_views), order=order)

    def _embed(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The joined features, and each view's logits."""
        features, logits = [], []
        for images in (batch.images, *batch.views.values()):
            logits.append(check_logits(self.model(images), len(images), len(self.classes)))
            features.append(self.features.take())
        return torch.cat(features, dim=1), logits

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        features, logits = self._embed(batch)
        targets = batch.targets.repeat(len(logits))
        values = supervised_values(torch.cat(logits), targets, self.chosen_loss, self.label_smoothing)
        identity = values["loss"]
        triplet = batch_hard(features, batch.targets, self.margin)
        loss = self.identity_weight * identity + self.triplet_weight * triplet
        return {**values, "loss": loss, "identity": identity, "triplet": triplet}

    def observe(self, batch: Batch, final: bool) -> Records:
        # Without cameras, each image counts as taken by one of its own.
        cameras = batch.extras.get("camera", batch.rows)
        queries = batch.extras.get("query", batch.rows < 0)
        embeddings = self.compute_outputs(batch)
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
        queries, metrics = _retrieval(records).by_query()
        count = len(records["identities"])
        return {
            name: values.mean() + np.bincount(queries, values - values.mean(), count) * count / len(queries)
            for name, values in metrics.items()
        }

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        return {"retrieval": _draw_nearest(_retrieval(records), loader)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """Only the queries have an `average_precision`."""
        queries, metrics = _retrieval(records).by_query()
        precisions = dict(zip(queries.tolist(), metrics["map"].tolist(), strict=True))
        return {
            "true_label": [data.caption(row) for data, row in samples],
            "average_precision": [precisions.get(number) for number in range(len(samples))],
        }

    def compute_outputs(self, batch: Batch) -> Tensor:
        return functional.normalize(self._embed(batch)[0])

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return [{"embedding": embedding} for embedding in outputs.cpu().numpy()]

    def embeddings_of(self, batch: Batch) -> Tensor:
        return self._embed(batch)[0]

    def exported(self) -> tuple[nn.Module, str]:
        def embed(model: nn.Module, images: Tensor) -> Tensor:
            model(images)
            return functional.normalize(self.features.take())

        return Computed(self.model, embed), "embedding"


def _retrieval(records: Records) -> Retrieval:
    return Retrieval(*(records[field.name].numpy() for field in fields(Retrieval)))


def _draw_nearest(retrieval: Retrieval, loader: Loader) -> Image.Image:
    queries = retrieval.queries[:: max(1, len(retrieval.queries) // _QUERIES_SHOWN)][:_QUERIES_SHOWN]
    rankings = list(retrieval.rankings(queries))
    width = min(_MATCHES_SHOWN, *(len(order) for _, order in rankings))
    data = loader.data
    images = []
    captions = []
    for query, order in rankings:
        for place, row in enumerate(loader.rows[[query, *order[:width]]]):
            picture = data.thumbnail(row).convert("RGB")
            ink = "green" if data.labels[row] == data.labels[loader.rows[query]] else "red"
            images.append(ImageOps.expand(picture, max(picture.size) // 30 + 1, ink) if place else picture)
            captions.append(f"{place or 'query'}: {data.caption(row)}")
    title = "Queries and their nearest images; green is the same identity"
    return contact_sheet(images, captions, columns=width + 1, title=title)
