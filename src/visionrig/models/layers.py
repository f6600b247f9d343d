"""Pieces that several architectures use."""

from torch import Tensor, nn

from visionrig.errors import UserError


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """A size-keeping convolution that a batch norm follows, with He's initialisation."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def widened(x: Tensor, channels: int) -> Tensor:
    """A shortcut without parameters: the missing channels are zero."""
    return x if x.shape[1] == channels else nn.functional.pad(x, (0, 0, 0, 0, 0, channels - x.shape[1]))


def blocks_per_stage(depth: int, other_layers: int) -> int:
    """For three stages of two-layer blocks."""
    blocks, rest = divmod(depth - other_layers, 6)
    if rest or blocks < 1:
        raise UserError(f"model.depth must be 6n + {other_layers}, such as {18 + other_layers}, not {depth}.")
    return blocks
