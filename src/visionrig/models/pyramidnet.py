"""Han, Kim and Kim, "Deep Pyramidal Residual Networks": additive widening, with basic blocks."""

from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.models.layers import GlobalAverage, blocks_per_stage, conv, widened


class PyramidNet(nn.Sequential):
    def __init__(
        self, in_channels: int, num_classes: int, depth: PositiveInt = 110, alpha: PositiveInt = 48
    ) -> None:
        blocks, inputs = blocks_per_stage(depth, other_layers=2), 16
        super().__init__(conv(in_channels, inputs), nn.BatchNorm2d(inputs))
        for number in range(3 * blocks):
            outputs = 16 + alpha * (number + 1) // (3 * blocks)
            self.append(_Block(inputs, outputs, 2 if number in (blocks, 2 * blocks) else 1))
            inputs = outputs
        self.extend([nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), GlobalAverage()])
        self.append(nn.Linear(inputs, num_classes))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(inputs),
            conv(inputs, outputs, stride=stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            conv(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )
        self.shrink = nn.AvgPool2d(stride, ceil_mode=True) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return y + widened(self.shrink(x), y.shape[1])
