"""Resizing, of whole images and of a random box in each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment.tensors import channels_first, channels_last, from_planes, on_device, to_planes
from visionrig.randomness import Draws

ATTEMPTS = 10  # as in torchvision, before it gives up on finding a box that fits


def fixed_resize(step: v2.Resize, images: Tensor, draws: Draws) -> Tensor:
    mode = InterpolationMode(step.interpolation)
    resized = v2.functional.resize(channels_first(images), step.size, mode, step.max_size, antialias=True)
    return channels_last(resized)


def random_resized_crop(step: v2.RandomResizedCrop, images: Tensor, draws: Draws) -> Tensor:
    boxes = draw_boxes(step, np.tile(images.shape[1:3], (len(images), 1)), draws)
    return resized_crop(images, boxes, step.size, InterpolationMode(step.interpolation))


def draw_boxes(step: v2.RandomResizedCrop, sizes: np.ndarray, draws: Draws) -> np.ndarray:
    """[N, 4] of (top, left, height, width) within images of the [N, 2] `sizes`."""
    height, width = sizes.T
    tries = draws.times(ATTEMPTS)
    area = (height * width)[:, None] * tries.uniform("area", *step.scale)
    ratio = np.exp(tries.uniform("ratio", *np.log(step.ratio)))
    heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
    fits = (heights > 0) & (heights <= height[:, None]) & (widths > 0) & (widths <= width[:, None])
    found, first = fits.any(1), (np.arange(len(sizes)), fits.argmax(1))
    # Where nothing fitted: the largest central box of an allowed shape.
    h = np.where(found, heights[first], np.minimum(height, np.rint(width / min(step.ratio))))
    w = np.where(found, widths[first], np.minimum(width, np.rint(height * max(step.ratio))))
    top = np.where(found, draws.integers("top", height - h + 1), (height - h) // 2)
    left = np.where(found, draws.integers("left", width - w + 1), (width - w) // 2)
    return np.stack([top, left, h, w], axis=1).astype(np.int64)


def resized_crop(images: Tensor, boxes: np.ndarray, size: Sequence[int], mode: InterpolationMode) -> Tensor:
    """Pillow's antialiased resampling as two matrix products, with a pair of matrices for each image."""
    top, left, height, width = on_device(boxes.astype(np.float32), images).T
    across = _resampling(left, width, images.shape[2], size[1], mode)
    down = _resampling(top, height, images.shape[1], size[0], mode)
    planes = to_planes(images)
    planes = (planes.flatten(1, 2) @ across.mT).round_().clamp_(0, 255).unflatten(1, planes.shape[1:3])
    return from_planes((down[:, None] @ planes).round_().clamp_(0, 255))


def _resampling(start: Tensor, length: Tensor, source: int, target: int, mode: InterpolationMode) -> Tensor:
    """[N, target, source] weights that stretch each image's own span of a line to `target` pixels."""
    start, length = start[:, None, None], length[:, None, None]
    pixels = torch.arange(source, device=start.device) + 0.5 - start
    centres = (torch.arange(target, device=start.device)[:, None] + 0.5) * (length / target)
    x = ((pixels - centres) / (length / target).clamp(min=1)).abs_()
    if mode is InterpolationMode.BILINEAR:
        weights = (1 - x).clamp_(min=0)
    else:  # Keys' cubic, with a = -0.5
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((5 - x) * x - 8) * x + 4) * 0.5 * (x < 2))
    weights *= (pixels > 0) & (pixels < length)
    # On a grid of 2^-14, sums of weights times bytes are exact in float32, in whatever order they are made.
    return (weights / weights.sum(-1, keepdim=True)).mul_(2**14).round_().div_(2**14)
