"""Zagoruyko and Komodakis, "Wide Residual Networks"."""

from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.models.layers import GlobalAverage, blocks_per_stage, conv
from visionrig.ranges import BelowOne


class WideResNet(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        depth: PositiveInt = 28,
        width: PositiveInt = 10,
        dropout: BelowOne = 0.0,
    ) -> None:
        inputs = 16
        super().__init__(conv(in_channels, inputs))
        for stage in range(3):
            for block in range(blocks_per_stage(depth, other_layers=4)):
                outputs = 16 * width << stage
                self.append(_Block(inputs, outputs, 2 if stage and not block else 1, dropout))
                inputs = outputs
        self.extend([nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), GlobalAverage()])
        self.append(nn.Linear(inputs, num_classes))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.body = nn.Sequential(
            conv(inputs, outputs, stride=stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            conv(outputs, outputs),
        )
        self.project = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.body(active) + (x if self.project is None else self.project(active))
