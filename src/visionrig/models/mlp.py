import math
from collections.abc import Sequence
from itertools import pairwise

from pydantic import PositiveInt
from torch import nn

from visionrig.ranges import BelowOne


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
