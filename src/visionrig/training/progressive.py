"""Progressive resizing: early steps learn from smaller images, which cost less."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.streams import Batches


def size_at(sizes: Sequence[float], step: int, total_steps: int) -> float:
    """Each size has an equal share of the steps."""
    return sizes[step * len(sizes) // total_steps]


def scaled(sides: Sequence[int], size: float) -> tuple[int, int]:
    """(height, width) at this size, which is a fraction if it is at most 1, and else the short side."""
    scale = size if size <= 1 else size / min(sides)
    return max(1, round(sides[0] * scale)), max(1, round(sides[1] * scale))


def resized(batch: Batch | Batches, size: float) -> Batch | Batches:
    if isinstance(batch, Batches):
        return replace(batch, parts=[_resized_batch(each, size) for each in batch.parts])
    return _resized_batch(batch, size)


def _resized_batch(batch: Batch, size: float) -> Batch:
    resize = partial(_resized_images, size=size)
    return replace(
        batch, images=resize(batch.images), views={name: resize(each) for name, each in batch.views.items()}
    )


def _resized_images(images: Tensor, size: float) -> Tensor:
    if (sides := scaled(images.shape[2:], size)) == images.shape[2:]:
        return images
    smaller = torch.nn.functional.interpolate(images, sides, mode="bilinear", antialias=True)
    return smaller.contiguous(memory_format=torch.channels_last)
