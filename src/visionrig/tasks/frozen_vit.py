"""A frozen vision transformer sees each image once. Its features are cached for the later epochs."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visionrig.augment.framing import Letterbox
from visionrig.augment.operations import fixes_size, is_fixed
from visionrig.augment.tensors import to_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.spatial import SpatialLoader
from visionrig.data.loading.tiled import TiledLoader
from visionrig.models.evaluating import HALF_TYPES, evaluating
from visionrig.models.vit import PATCH, VitModel
from visionrig.models.vit_decoder import with_patches
from visionrig.tasks.features import FeatureLoader, FeatureTable, with_table

_PATCHES_AT_ONCE = {"cpu": 2400, "cuda": 40_000, "mps": 10_000}


@dataclass(frozen=True)
class EncodedTable(FeatureTable):
    """What `VitModel.encode` makes of the rows. Maps of patches are kept as the bits of bf16."""

    model: VitModel
    precision: str = "fp32"

    def compute(self, images: Tensor) -> Tensor:
        half = HALF_TYPES.get(self.precision)
        with torch.autocast(images.device.type, half, enabled=half is not None):
            features = self.model.encode(images)
        return features if features.ndim == 2 else features.bfloat16().view(torch.int16)

    @property
    def deciding_weights(self) -> dict[str, Tensor]:
        return self.model.backbone.state_dict()

    @property
    def batch_size(self) -> int:
        _, height, width = self.feed.eval_shape
        return max(1, min(256, _PATCHES_AT_ONCE[self.feed.device.type] * PATCH**2 // (height * width)))


@dataclass(frozen=True)
class PatchLoader(SpatialLoader):
    """Its images carry their patches. Those that the cache has no room for are computed at each use."""

    table: EncodedTable = field(kw_only=True)

    def batches(self, start: int = 0, stop: int | None = None) -> Generator[Batch, None, None]:
        """The features are computed now, so that no training step waits for them."""
        _ = self.table.array
        return super().batches(start, stop)

    def _batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        for batch in super()._batches(start, stop):
            places = np.searchsorted(self.table.rows, batch.rows)
            is_cached = places < len(self.table.array)
            patches = to_device(torch.from_numpy(self.table.read(places * is_cached)), self.device)
            for number in np.flatnonzero(~is_cached).tolist():
                with evaluating():
                    patches[number] = self.table.compute(batch.images[number : number + 1])[0]
            half = None if self.scoring else HALF_TYPES.get(self.table.precision)
            patches = patches.view(torch.bfloat16).to(half or torch.float32)
            yield replace(batch, images=with_patches(batch.images, patches))


@dataclass(frozen=True)
class FeatureCache:
    """Gives a task's loaders their features. Training and validation have one table, which folds share."""

    table: EncodedTable

    @classmethod
    def of(cls, model: VitModel, feed: Feed, precision: str) -> "FeatureCache":
        feed = feed.as_learnt
        rows = np.unique(np.append(feed.data.rows("train"), feed.data.rows("val")))
        return cls(EncodedTable(model, feed, rows, precision))

    def for_training(self, loader: Any) -> Loader:
        if isinstance(loader, TiledLoader):
            feed = self.table.feed.of_tiles(loader.tiles.data)
            table = replace(self.table, feed=feed, rows=loader.tiles.rows)
            _ = table.array
            loader.store.close()
            return replace(loader, tiles=with_table(loader.tiles, table, PatchLoader))
        kind = PatchLoader if self.table.feed.data.kind.spatial else FeatureLoader
        return with_table(loader, self.table, kind)

    def for_scoring(self, loader: Loader) -> Loader:
        """The final scores are those of `eval`, so their features have full precision."""
        if self.table.feed.data.kind.spatial:
            return loader
        if self.table.precision == "fp32" and np.isin(loader.rows, self.table.rows).all():
            return self.for_training(loader)
        return with_table(loader, replace(self.table, rows=np.unique(loader.rows), precision="fp32"))


def why_features_vary(feed: Feed) -> str | None:
    """The step that gives a training image other pixels than it has in evaluation, if there is one."""
    train, evaluation = feed.train_pipeline, feed.eval_pipeline
    if feed.data.is_random:
        return "the dataset augments its images"
    for key, step in train.steps.items():
        if not is_fixed(step):
            return f"{key} draws at random"
    scored = [step for key, step in evaluation.steps.items() if key != "aug.eval.tile"]
    if list(map(repr, train.steps.values())) != list(map(repr, scored)):
        return "aug.train and aug.eval differ"
    resizes = any(fixes_size(step) or isinstance(step, Letterbox) for step in train.steps.values())
    if feed.as_learnt.data.size is None and not resizes:
        return "the images differ in size"
    return None
