"""The region around an object, as a grid of cells: choosing it, reading maps in it, and pasting it back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from visionrig.augment.tensors import channels_last
from visionrig.data.targets.boxes import Boxes

GRID = 28  # cells on each side of an object's region
_MARGIN = 0.125  # of a box's side. Its region has that much more room on each side.
_LEAST_MARGIN = 2  # pixels
_JITTER = 0.08  # of a box's side, by which training moves its edges, as a detector's errors do


class Views(NamedTuple):
    """The regions that training looks at."""

    images: np.ndarray  # [M] numbers in the batch
    objects: np.ndarray  # [M] numbers in those images
    middles: np.ndarray  # [M, 2]
    axes: np.ndarray  # [M, 2, 2], which take a place on the grid, from −1 to 1, to pixels from the middle

    @property
    def points(self) -> np.ndarray:
        """[M, GRID, GRID, 2] in pixels."""
        return self.middles[:, None, None] + cell_middles(torch.empty(0)).numpy() @ self.axes[:, None]


def cell_middles(like: Tensor) -> Tensor:
    """[GRID, GRID, 2] of the cells' middles, from −1 to 1."""
    steps = (2 * torch.arange(GRID, device=like.device) + 1) / GRID - 1
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=2)


def regions_around(boxes: Tensor, reach: float = 0) -> Tensor:
    """`reach` is a further margin, for what lies beyond its box."""
    margins = (_MARGIN + reach) * (boxes[:, 2:] - boxes[:, :2]) + _LEAST_MARGIN
    return boxes + torch.cat([-margins, margins], dim=1)


def draw_views(
    targets: Sequence[Boxes], count: int, mirrored: Sequence[int], most_turn: float, reach: float
) -> Views:
    """Each of the batch's objects about equally often. Without any object, there are no views."""
    pairs = [(image, own) for image, target in enumerate(targets) for own in range(len(target.boxes))]
    chosen = np.resize(torch.randperm(len(pairs)).numpy(), count if pairs else 0)
    boxes = torch.from_numpy(np.concatenate([target.boxes for target in targets])[chosen])
    boxes = boxes + _JITTER * (2 * torch.rand(len(boxes), 4) - 1) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    starts, ends = np.hsplit(regions_around(boxes, reach).numpy(), 2)
    angles = (most_turn * (2 * torch.rand(len(boxes)) - 1)).numpy()
    turns = np.stack([np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)
    signs = np.where(np.isin([3, 2], mirrored), -1, 1).astype(np.float32)
    images, objects = np.array(pairs, np.int64).reshape(-1, 2)[chosen].T
    return Views(images, objects, (starts + ends) / 2, turns * (signs * (ends - starts) / 2)[:, None])


def sample(maps: Tensor, images: Tensor, points: Tensor) -> Tensor:
    """[M, GRID, GRID, C] of [N, C, H, W] maps, at points from 0 to 1. `grid_sample` does not repeat."""
    _, _, height, width = maps.shape
    rows = channels_last(maps).flatten(0, 2)
    xs = (points[..., 0] * width - 0.5).clamp(0, width - 1)
    ys = (points[..., 1] * height - 0.5).clamp(0, height - 1)

    def at(y: Tensor, x: Tensor) -> Tensor:
        places = (images[:, None, None] * height + y.long()) * width + x.long()
        return rows.index_select(0, places.flatten()).view(-1, GRID, GRID, rows.shape[1])

    upper, lower = (
        at(y, xs.floor()).lerp(at(y, xs.ceil()), xs.frac()[..., None]) for y in (ys.floor(), ys.ceil())
    )
    return upper.lerp(lower, ys.frac()[..., None])


def paste(logits: Tensor, regions: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """[M, len(ys), len(xs)] from each region's [GRID, GRID]. Outside its region, a mask has logits of 0."""

    def weights(places: Tensor, start: Tensor, end: Tensor) -> Tensor:
        cells = (places - start[:, None]) / (end - start)[:, None] * GRID - 0.5
        return (1 - (cells[..., None] - torch.arange(GRID, device=places.device)).abs()).clamp(min=0)

    left, top, right, bottom = regions.unbind(1)
    return weights(ys, top, bottom) @ logits @ weights(xs, left, right).mT
