"""He et al., "Deep Residual Learning for Image Recognition", with the stem for small images."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.models.layers import GlobalAverage, conv, widened
from visionrig.ranges import Widths


class ResNet(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        blocks: PositiveInt = 3,
        widths: Widths = (16, 32, 64),
        shortcut: Literal["pad", "conv"] = "pad",
    ) -> None:
        inputs = widths[0]
        super().__init__(conv(in_channels, inputs), nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        for stage, width in enumerate(widths):
            for block in range(blocks):
                self.append(_Block(inputs, width, 2 if stage and not block else 1, shortcut))
                inputs = width
        self.extend([GlobalAverage(), nn.Linear(inputs, num_classes)])


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.stride = stride
        self.body = nn.Sequential(
            conv(inputs, outputs, stride=stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            conv(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )
        projects = shortcut == "conv" and (stride > 1 or inputs != outputs)
        self.project = (
            nn.Sequential(conv(inputs, outputs, 1), nn.BatchNorm2d(outputs)) if projects else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        if self.stride > 1:
            x = x[..., :: self.stride, :: self.stride]
        return y.add_(widened(self.project(x), y.shape[1])).relu_()
