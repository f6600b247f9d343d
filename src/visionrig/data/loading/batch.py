"""What a loader yields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.augment import Normalize
from visionrig.augment.placement import Placement
from visionrig.augment.tensors import to_device
from visionrig.data.stores.rasters import unit_picture

if TYPE_CHECKING:
    from visionrig.data.loading.tiled import TiledImage


@dataclass(frozen=True)
class Batch:
    images: Tensor  # float32 [N, C, H, W], channels last in memory
    targets: Any  # [N] class numbers, [N, classes] shares after MixUp or CutMix, or a list of `Annotation`s
    rows: np.ndarray  # [N] places in the set
    total: int  # the samples in this batch on all ranks together
    normalize: Normalize
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # the set's other columns
    views: Mapping[str, Tensor] = field(default_factory=dict)  # the same images through other steps
    placements: Sequence[Placement] = ()  # with a list of `Annotation`s
    tiled: Sequence["TiledImage"] = ()  # for large images, of which `images` then has no pixels

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shapes(self) -> tuple[torch.Size, ...]:
        return tuple(images.shape for images in (self.images, *self.views.values()))

    @property
    def pixels(self) -> Tensor:
        """The images with the normalisation undone, from 0 to 1."""
        return self.normalize.inverse(self.images)

    def to(self, device: torch.device) -> "Batch":
        views = {name: to_device(images, device) for name, images in self.views.items()}
        targets = to_device(self.targets, device) if isinstance(self.targets, Tensor) else self.targets
        return replace(self, images=to_device(self.images, device), targets=targets, views=views)

    def pictures(self) -> list[Image.Image]:
        return to_pictures(self.pixels)

    def unpadded(self) -> Iterator["Batch"]:
        """Its images in groups of one shape, so that no image's result depends on the others' sizes."""
        if all(placement.shape == self.images.shape[2:] for placement in self.placements):
            yield self
            return
        for height, width in dict.fromkeys(placement.shape for placement in self.placements):
            own = [n for n, placement in enumerate(self.placements) if placement.shape == (height, width)]
            images = self.images[own, :, :height, :width].contiguous(memory_format=torch.channels_last)
            targets = [self.targets[n] for n in own]
            placements = [self.placements[n] for n in own]
            yield replace(self, images=images, targets=targets, rows=self.rows[own], placements=placements)


def join_batches(batches: Sequence[Batch]) -> Batch:
    """One batch from several whose images have one shape."""

    def concatenate(tensors: list[Tensor]) -> Tensor:
        return torch.cat(tensors).contiguous(memory_format=torch.channels_last)

    first = batches[0]
    targets = [batch.targets for batch in batches]
    return replace(
        first,
        images=concatenate([batch.images for batch in batches]),
        targets=list(chain.from_iterable(targets)) if first.placements else torch.cat(targets),
        placements=[placement for batch in batches for placement in batch.placements],
        tiled=[image for batch in batches for image in batch.tiled],
        rows=np.concatenate([batch.rows for batch in batches]),
        total=sum(batch.total for batch in batches),
        extras={name: np.concatenate([batch.extras[name] for batch in batches]) for name in first.extras},
        views={name: concatenate([batch.views[name] for batch in batches]) for name in first.views},
    )


def to_pictures(pixels: Tensor) -> list[Image.Image]:
    """[N, C, H, W] from 0 to 1."""
    return list(map(unit_picture, pixels.cpu().permute(0, 2, 3, 1).numpy()))
