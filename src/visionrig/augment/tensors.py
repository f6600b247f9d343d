"""Moving between the layouts, and in and out of the rows, of a batch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from visionrig.randomness import determinism

Fill = float | Sequence[float] | None
_MOST_PINNED = 1 << 22  # bytes. Whole batches are left to `loader.pin_memory`.


def channels_first(images: Tensor) -> Tensor:
    """[N, H, W, C] seen as [N, C, H, W]."""
    return images.permute(0, 3, 1, 2)


def channels_last(images: Tensor) -> Tensor:
    """[N, C, H, W] as contiguous [N, H, W, C]."""
    seen = images.permute(0, 2, 3, 1)
    return seen if seen.is_contiguous() else torch.stack(images.unbind(1), dim=-1)


def to_planes(images: Tensor) -> Tensor:
    """uint8 [N, H, W, C] as contiguous float [N, C, H, W], for arithmetic."""
    return channels_first(images).to(torch.float32, memory_format=torch.contiguous_format)


def from_planes(planes: Tensor) -> Tensor:
    return channels_last(planes.to(torch.uint8))


def per_image(values: np.ndarray, like: Tensor) -> Tensor:
    """One float for each image, shaped to broadcast over `like`."""
    return on_device(values.astype(np.float32), like).view(-1, *[1] * (like.ndim - 1))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to CUDA waits for all queued work, unless it is from pinned memory and asked not to.

    Only a blocking copy is safe on MPS.
    """
    if device.type == "cuda" and tensor.is_cpu and tensor.is_contiguous() and tensor.nbytes <= _MOST_PINNED:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def on_device(values: np.ndarray, like: Tensor) -> Tensor:
    return to_device(torch.from_numpy(np.ascontiguousarray(values)), like.device)


def fill_color(fill: Fill, like: Tensor) -> Tensor:
    """torchvision's `fill` argument as one value for each channel."""
    return on_device(np.array(0 if fill is None else fill, np.float32, ndmin=1), like).expand(like.shape[-1])


def take(images: Tensor, rows: np.ndarray) -> Tensor:
    """`images[rows]`, by the one kernel that copies whole rows instead of single bytes."""
    return images.index_select(0, on_device(rows, images))


def put(images: Tensor, rows: np.ndarray, values: Tensor) -> None:
    """`images[rows] = values`, for rows that are all different.

    Deterministic mode allows for repeated rows by sorting them on CUDA, and by using one thread on MPS.
    """
    with determinism(False):
        images[on_device(rows, images)] = values


def where(chosen: np.ndarray, images: Tensor, change: Callable[..., Tensor], *values: np.ndarray) -> Tensor:
    """Replace the chosen images by `change` of them. It also gets their rows of any `values`."""
    rows = np.flatnonzero(chosen)
    if len(rows) == len(images):
        return change(images, *values)
    if len(rows):
        changed = change(take(images, rows), *(array[rows] for array in values))
        if images.is_cpu:  # There, numpy copies whole rows at once, and torch does not.
            images.numpy()[rows] = changed.numpy()
        else:
            put(images, rows, changed)
    return images
