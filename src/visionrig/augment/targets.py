"""Targets that move with their image, as torchvision's `tv_tensors`, and the way back from a prediction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

IGNORED = 255  # in a mask

Carried = dict[str, Any]  # what a v2 transform is given beside the image
Size = tuple[int, int]  # (height, width)


@dataclass(frozen=True)
class Target:
    """What is known or guessed of one image. Coordinates are (x, y), in pixels from the top left."""

    mask: np.ndarray | None = None  # uint8 [H, W] of class numbers
    boxes: np.ndarray | None = None  # float32 [K, 4] of two corners
    labels: np.ndarray | None = None  # [K]
    scores: np.ndarray | None = None  # [K], for guessed boxes
    crowds: np.ndarray | None = None  # [K]; as in COCO, such a box is not learnt, and counts neither way
    points: np.ndarray | None = None  # float32 [K, 2]


@dataclass(frozen=True)
class Placement:
    """Where an image of `size` lies in the model's input of `shape`, after the eval steps."""

    size: Size
    shape: Size
    corners: np.ndarray  # left, top, right, bottom

    def boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        start, extent = np.tile(self.corners[:2], 2), np.tile(self.corners[2:] - self.corners[:2], 2)
        sides = np.tile(self.size[::-1], 2)
        return ((boxes - start) / extent * sides).clip(0, sides).astype(np.float32)

    def unpadded(self, planes: Tensor) -> Tensor:
        """[C, h, w] cut to the image. What a crop has left out of it is zero."""
        left, top, right, bottom = np.rint(self.corners).astype(int).tolist()
        return v2.functional.crop(planes, top, left, max(1, bottom - top), max(1, right - left))

    def planes_back(self, planes: Tensor) -> Tensor:
        return v2.functional.resize(self.unpadded(planes), list(self.size), antialias=True)


def carried(target: Target, size: Size) -> Carried:
    """A mask travels one up, so that the zeros which any step pads it with come back as IGNORED.

    Points bring a blank mask, which then tells the real pixels from the padding.
    """
    parts: Carried = {}
    if target.mask is not None or target.points is not None:
        mask = np.zeros(size, np.uint8) if target.mask is None else target.mask
        parts["mask"] = tv_tensors.Mask(mask + np.uint8(1))
    if target.boxes is not None and target.labels is not None:
        single = slice(None) if target.crowds is None else ~target.crowds
        parts["boxes"] = tv_tensors.BoundingBoxes(
            target.boxes[single].copy(), format="XYXY", canvas_size=size
        )
        parts["labels"] = torch.tensor(target.labels[single])
    if target.points is not None:
        parts["points"] = tv_tensors.KeyPoints(target.points.copy(), canvas_size=size)
    return parts


def arrived(parts: Carried, shape: Size) -> Target:
    """Without the boxes and points that have left the image."""
    arrays = {name: each.numpy() for name, each in parts.items()}
    target = Target(mask=arrays["mask"] - np.uint8(1) if "mask" in arrays else None)
    if "boxes" in arrays:
        boxes = arrays["boxes"].clip(0, np.tile(shape[::-1], 2)).astype(np.float32)
        kept = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
        target = replace(target, boxes=boxes[kept], labels=arrays["labels"][kept])
    if "points" in arrays:
        # torchvision mirrors x to W - 1 - x, so a point may land just under 0.
        kept = ((arrays["points"] > -1) & (arrays["points"] < shape[::-1])).all(1)
        target = replace(target, points=arrays["points"][kept])
    return target


def corners(size: Size) -> Carried:
    return {"corners": tv_tensors.KeyPoints([[0.0, 0.0], size[::-1]], canvas_size=size)}
