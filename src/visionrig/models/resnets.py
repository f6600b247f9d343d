"""Residual networks, with the stem for small images."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.errors import UserError
from visionrig.models.layers import GlobalAverage, conv, norm_relu
from visionrig.ranges import BelowOne, Widths


class ResNet(nn.Sequential):
    """He et al., "Deep Residual Learning for Image Recognition"."""

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        blocks: PositiveInt = 3,
        widths: Widths = (16, 32, 64),
        shortcut: Literal["pad", "conv"] = "pad",
    ) -> None:
        inputs = widths[0]
        super().__init__(conv(in_channels, inputs), *norm_relu(inputs))
        for stage, width in enumerate(widths):
            for block in range(blocks):
                self.append(_BasicBlock(inputs, width, 2 if stage and not block else 1, shortcut))
                inputs = width
        self.extend([GlobalAverage(), nn.Linear(inputs, num_classes)])


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.stride = stride
        self.body = nn.Sequential(*_two_convolutions(inputs, outputs, stride), nn.BatchNorm2d(outputs))
        self.project = nn.Sequential()
        if shortcut == "conv" and (stride > 1 or inputs != outputs):
            self.project.extend([conv(inputs, outputs, 1), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        if self.stride > 1:
            x = x[..., :: self.stride, :: self.stride]
        return y.add_(_pad_channels(self.project(x), y.shape[1])).relu_()


class WideResNet(nn.Sequential):
    """Zagoruyko and Komodakis, "Wide Residual Networks"."""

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
            for block in range(_blocks_per_stage(depth, other_layers=4)):
                outputs = 16 * width << stage
                self.append(_WideBlock(inputs, outputs, 2 if stage and not block else 1, dropout))
                inputs = outputs
        self.extend([*norm_relu(inputs), GlobalAverage(), nn.Linear(inputs, num_classes)])


class _WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activate = nn.Sequential(*norm_relu(inputs))
        self.body = nn.Sequential(*_two_convolutions(inputs, outputs, stride, nn.Dropout(dropout)))
        self.project = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.body(active) + (x if self.project is None else self.project(active))


class PyramidNet(nn.Sequential):
    """Han, Kim and Kim, "Deep Pyramidal Residual Networks": additive widening, with basic blocks."""

    def __init__(
        self, in_channels: int, num_classes: int, depth: PositiveInt = 110, alpha: PositiveInt = 48
    ) -> None:
        blocks = _blocks_per_stage(depth, other_layers=2)
        inputs = 16
        super().__init__(conv(in_channels, inputs), nn.BatchNorm2d(inputs))
        for number in range(3 * blocks):
            outputs = 16 + alpha * (number + 1) // (3 * blocks)
            self.append(_PyramidBlock(inputs, outputs, 2 if number in (blocks, 2 * blocks) else 1))
            inputs = outputs
        self.extend([*norm_relu(inputs), GlobalAverage(), nn.Linear(inputs, num_classes)])


class _PyramidBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        layers = _two_convolutions(inputs, outputs, stride)
        self.body = nn.Sequential(nn.BatchNorm2d(inputs), *layers, nn.BatchNorm2d(outputs))
        self.shrink = nn.AvgPool2d(stride, ceil_mode=True) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return y + _pad_channels(self.shrink(x), y.shape[1])


def _two_convolutions(inputs: int, outputs: int, stride: int, *between: nn.Module) -> list[nn.Module]:
    return [conv(inputs, outputs, stride=stride), *norm_relu(outputs), *between, conv(outputs, outputs)]


def _pad_channels(x: Tensor, channels: int) -> Tensor:
    """A shortcut without parameters: the missing channels are zero."""
    return x if x.shape[1] == channels else nn.functional.pad(x, (0, 0, 0, 0, 0, channels - x.shape[1]))


def _blocks_per_stage(depth: int, other_layers: int) -> int:
    """For three stages of two-layer blocks."""
    blocks, rest = divmod(depth - other_layers, 6)
    if rest or blocks < 1:
        raise UserError(f"model.depth must be 6n + {other_layers}, such as {18 + other_layers}, not {depth}.")
    return blocks
