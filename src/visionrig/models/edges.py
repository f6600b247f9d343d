"""Histograms of oriented gradients (Dalal and Triggs, 2005). They know a shape whatever its colours."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from visionrig.models.dense import bilinear

_CELLS, _CELL_SIDE, _DIRECTIONS = 7, 4, 8
_SHRINK = 4  # from the resized image to the pixels whose gradients are taken
EDGE_FEATURES = _DIRECTIONS * _CELLS**2


def edge_histograms(images: Tensor) -> Tensor:
    """[N, EDGE_FEATURES] of how much edge each cell of the image has in each direction."""
    small = functional.avg_pool2d(bilinear(images.float(), _SHRINK * (_CELLS * _CELL_SIDE + 2)), _SHRINK)
    across = small[:, None, :, 1:-1, 2:] - small[:, None, :, 1:-1, :-2]
    down = small[:, None, :, 2:, 1:-1] - small[:, None, :, :-2, 1:-1]
    angles = torch.arange(_DIRECTIONS, device=images.device).view(-1, 1, 1, 1) * (math.pi / _DIRECTIONS)
    energies = (across * angles.cos() + down * angles.sin()).square().sum(2)
    mean = energies.mean(1, keepdim=True) + 1e-4
    votes = (energies / mean) ** 4 * mean.sqrt()  # The power gives a pixel's vote to its own direction.
    cells = functional.avg_pool2d(votes, _CELL_SIDE + 2, _CELL_SIDE, padding=1)
    contrast = functional.avg_pool2d(cells.square().sum(1, keepdim=True), 3, 1, padding=1)
    return (cells / ((contrast + 1e-8).sqrt() + 0.01) + 1e-4).sqrt().flatten(1)
