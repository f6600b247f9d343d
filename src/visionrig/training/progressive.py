"""Progressive resizing: early steps learn from smaller images, which cost less."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.streams import Batches


def scale_sides(sides: Sequence[int], size: float) -> tuple[int, int]:
    """(height, width) at this size, which is a fraction if it is at most 1, and else the short side."""
    scale = size if size <= 1 else size / min(sides)
    return max(1, round(sides[0] * scale)), max(1, round(sides[1] * scale))


def resize_batch(batch: Any, size: float) -> Batch | Batches:
    if isinstance(batch, Batches):
        parts: list[Any] = [resize_batch(part, size) for part in batch.parts]
        return replace(batch, parts=parts)
    views = {name: _resize_images(images, size) for name, images in batch.views.items()}
    return replace(batch, images=_resize_images(batch.images, size), views=views)


def _resize_images(images: Tensor, size: float) -> Tensor:
    sides = scale_sides(images.shape[2:], size)
    if sides == images.shape[2:]:
        return images
    smaller = torch.nn.functional.interpolate(images, sides, mode="bilinear", antialias=True)
    return smaller.contiguous(memory_format=torch.channels_last)
