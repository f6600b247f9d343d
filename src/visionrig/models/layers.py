"""Pieces that several architectures use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.augment.normalize import Normalize


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)


class Normalizing(nn.Module):
    """A run's normalisation as a layer. It takes RGB or grey floats from 0 to 1."""

    def __init__(self, normalize: Normalize) -> None:
        super().__init__()
        self.scale = normalize.scale
        self.bgr = normalize.bgr
        self.mean = nn.Buffer(torch.tensor(normalize.mean, dtype=torch.float32)[:, None, None])
        self.std = nn.Buffer(torch.tensor(normalize.std, dtype=torch.float32)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return ((images.flip(1) if self.bgr else images) * self.scale - self.mean) / self.std


class Computed(nn.Module):
    """`function(model, images)` as a module, which is what can be exported."""

    def __init__(self, model: nn.Module, function: Callable[[nn.Module, Tensor], Any]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, images: Tensor) -> Any:
        return self.function(self.model, images)


def halving_pool(ceil_mode: bool = True) -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=ceil_mode)


def norm_relu(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """A size-keeping convolution that a batch norm follows, with He's initialisation."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
