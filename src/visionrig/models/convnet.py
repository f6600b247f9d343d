from collections.abc import Sequence
from itertools import pairwise

from pydantic import PositiveInt
from torch import nn

from visionrig.models.layers import GlobalAverage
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
                self.append(nn.MaxPool2d(2, ceil_mode=True))
            self.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
        self.extend([GlobalAverage(), nn.Dropout(dropout), nn.Linear(sizes[-1], num_classes)])
