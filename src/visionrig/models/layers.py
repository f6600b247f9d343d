"""Pieces that several architectures use."""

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


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    """A size-keeping convolution that a batch norm follows, with He's initialisation."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
