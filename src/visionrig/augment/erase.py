"""Blanking a random box in each image."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.resize import ATTEMPTS
from visionrig.augment.tensors import fill_color, on_device
from visionrig.randomness import Draws


class Cutout(v2.Transform):
    """Zero a square around a random point; it may reach over the edge (DeVries and Taylor).

    `size` is its side in pixels, or as a fraction of the image's shorter side.
    """

    def __init__(self, size: PositiveInt | PositiveFloat = 0.5) -> None:
        super().__init__()
        self.size = size

    def box(self, y: Any, x: Any, height: int, width: int) -> np.ndarray:
        """(top, left, height, width) of the part of the square around (y, x) that is in the image."""
        side = self.size if isinstance(self.size, int) else round(self.size * min(height, width))
        top, left = np.maximum(y - side // 2, 0), np.maximum(x - side // 2, 0)
        bottom, right = np.minimum(y - side // 2 + side, height), np.minimum(x - side // 2 + side, width)
        return np.stack([top, left, bottom - top, right - left], axis=-1)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        height, width = v2.functional.get_size(inpt)
        box = self.box(int(torch.randint(height, ())), int(torch.randint(width, ())), height, width)
        return v2.functional.erase(inpt, *box.tolist(), v=torch.zeros(()))


def inside(boxes: np.ndarray, images: Tensor) -> Tensor:
    """An [N, H, W, 1] mask of the (top, left, height, width) boxes."""
    top, left, height, width = on_device(boxes, images).T[..., None]
    y, x = (torch.arange(length, device=images.device) for length in images.shape[1:3])
    return ((y >= top) & (y < top + height))[:, :, None, None] & ((x >= left) & (x < left + width))[
        :, None, :, None
    ]


def cutout(step: Cutout, images: Tensor, draws: Draws) -> Tensor:
    height, width = images.shape[1:3]
    boxes = step.box(draws.integers("y", height), draws.integers("x", width), height, width)
    return images.masked_fill_(inside(boxes, images), 0)


def draw_erased(step: Any, height: int, width: int, draws: Draws) -> np.ndarray:
    """[N, 4] boxes by the step's `p`, `scale` and `ratio`. An image that is left alone has an empty one."""
    tries = draws.times(ATTEMPTS)
    area = height * width * tries.uniform("area", *step.scale)
    ratio = np.exp(tries.uniform("ratio", *np.log(step.ratio)))
    heights, widths = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (heights < height) & (widths < width)
    erased, first = fits.any(1) & draws.chance("erase", step.p), (np.arange(len(draws)), fits.argmax(1))
    h, w = heights[first] * erased, widths[first] * erased
    top, left = draws.integers("top", height - h + 1), draws.integers("left", width - w + 1)
    return np.stack([top, left, h, w], axis=1).astype(np.int64)


def random_erasing(step: v2.RandomErasing, images: Tensor, draws: Draws) -> Tensor:
    boxes = draw_erased(step, images.shape[1], images.shape[2], draws)
    if step.value is not None:
        return torch.where(inside(boxes, images), fill_color(step.value, images).to(images.dtype), images)
    noise = np.zeros(images.shape, np.float32)
    for canvas, key, (top, left, height, width) in zip(noise, draws.at("noise").keys, boxes, strict=True):
        patch = canvas[top : top + height, left : left + width]
        patch[:] = np.random.default_rng(key).standard_normal(patch.shape, np.float32)
    return torch.where(inside(boxes, images), on_device(noise, images).to(images.dtype), images)
