"""Where the eval steps put an image, so that a prediction can be mapped back to the original's pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

TvTensors = dict[str, Any]  # what a v2 transform is given beside the image
Size = tuple[int, int]  # (height, width)


@dataclass(frozen=True)
class Placement:
    """Where an image of `size` lies in the model's input of `shape`, after the eval steps."""

    size: Size
    shape: Size
    corners: np.ndarray  # left, top, right, bottom

    def points_back(self, points: np.ndarray) -> np.ndarray:
        """[…, 2], which may come to lie outside the image."""
        return (points - self.corners[:2]) / (self.corners[2:] - self.corners[:2]) * self.size[::-1]

    def boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        corners = self.points_back(boxes.reshape(-1, 2, 2)).clip(0, self.size[::-1])
        return corners.reshape(-1, 4).astype(np.float32)

    def unpadded(self, planes: Tensor) -> Tensor:
        """[C, h, w] cut to the image. What a crop has left out of it is zero."""
        left, top, right, bottom = np.rint(self.corners).astype(int).tolist()
        return v2.functional.crop(planes, top, left, max(1, bottom - top), max(1, right - left))

    def planes_back(self, planes: Tensor) -> Tensor:
        return v2.functional.resize(self.unpadded(planes), list(self.size), antialias=True)


def corners(size: Size) -> TvTensors:
    """Sent through the eval steps in place of any targets, these say where the image ends up."""
    return {"corners": tv_tensors.KeyPoints([[0.0, 0.0], size[::-1]], canvas_size=size)}


def size_of(image: Any) -> Size:
    """Of a picture, or of a raster's planes."""
    return (image.shape[-2], image.shape[-1]) if isinstance(image, Tensor) else (image.height, image.width)
