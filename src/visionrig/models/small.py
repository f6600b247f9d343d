"""Small, quick classifiers without shortcuts."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import nn

from visionrig.models.layers import GlobalAverage, halving_pool, norm_relu
from visionrig.ranges import BelowOne

_POOLED_LAYERS = 3


class ConvNet(nn.Sequential):
    """One convolution for each width. Pooling comes before the norm, which then has a quarter to do."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        widths: Sequence[PositiveInt] = (32, 64, 128, 256),
        dropout: BelowOne = 0.0,
    ) -> None:
        sizes = [in_channels, *widths]
        super().__init__()
        for number, (inputs, outputs) in enumerate(pairwise(sizes)):
            self.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            if number < _POOLED_LAYERS:
                self.append(halving_pool())
            self.extend(norm_relu(outputs))
        self.extend([GlobalAverage(), nn.Dropout(dropout), nn.Linear(sizes[-1], num_classes)])


class LeNet(nn.Sequential):
    """LeCun's network with ReLUs and max pooling, at the widths of Caffe's example: 20, 50 and 500."""

    def __init__(self, in_channels: int, image_size: tuple[int, int], num_classes: int) -> None:
        padding = 0 if min(image_size) >= 16 else 2
        super().__init__()
        for inputs, outputs in ((in_channels, 20), (20, 50)):
            self.extend([nn.Conv2d(inputs, outputs, 5, padding=padding), halving_pool(), nn.ReLU()])
        spare = max(image_size) // 32
        if spare > 1:  # keeps the linear layer small on photos
            self.append(nn.AvgPool2d(spare, ceil_mode=True))
        features = self(torch.zeros(1, in_channels, *image_size)).numel()
        self.extend([nn.Flatten(), nn.Linear(features, 500), nn.ReLU(), nn.Linear(500, num_classes)])


class MLP(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        widths: Sequence[PositiveInt] = (512, 256),
        dropout: BelowOne = 0.0,
    ) -> None:
        sizes = [in_channels * math.prod(image_size), *widths]
        super().__init__(nn.Flatten())
        for inputs, outputs in pairwise(sizes):
            self.extend([nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)])
        self.append(nn.Linear(sizes[-1], num_classes))
