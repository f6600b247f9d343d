"""A network that learns small images in few epochs.

The ideas are Keller Jordan's ("94% on CIFAR-10 in 3.29 Seconds on a Single GPU"): a frozen first layer
that whitens patches, convolutions that start as the identity, norms without a scale, and small logits.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from visionrig.errors import UserError

_PATCH = 2


class WhitenedNet(nn.Module):
    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        widths: Sequence[PositiveInt] = (32, 64, 160),
        depths: Sequence[PositiveInt] = (2, 2, 2),
        stride: PositiveInt = 2,
        logit_scale: PositiveFloat = 1.0,
    ) -> None:
        super().__init__()
        if len(depths) != len(widths):
            raise UserError("model.widths and model.depths must each have one number for each stage.")
        sizes = [2 * in_channels * _PATCH**2, *widths]
        self.whiten = nn.Conv2d(in_channels, sizes[0], _PATCH, stride, bias=False).requires_grad_(False)
        self.body = nn.Sequential(nn.GELU())
        for (inputs, outputs), depth in zip(pairwise(sizes), depths, strict=True):
            self.body.extend([_conv(inputs, outputs), nn.MaxPool2d(2, ceil_mode=True)])
            self.body.extend([unscaled_norm(outputs), nn.GELU()])
            for _ in range(depth - 1):
                self.body.extend([_conv(outputs, outputs), unscaled_norm(outputs), nn.GELU()])
        self.head = nn.Linear(sizes[-1], num_classes, bias=False)
        nn.init.normal_(self.head.weight)
        self.logit_scale = logit_scale / sizes[-1]

    @torch.no_grad()
    def initialize(self, images: Tensor) -> None:
        """Set the first layer to the patches' principal directions, at unit variance and in both signs."""
        filters = whitening_filters(images, _PATCH, floor=5e-4)
        self.whiten.weight.copy_(torch.cat([filters, -filters]).view(self.whiten.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(self.whiten(images))
        return self.head(nn.functional.max_pool2d(features, features.shape[2:]).flatten(1)) * self.logit_scale


def whitening_filters(images: Tensor, patch: int, floor: float) -> Tensor:
    """One flat filter for each principal direction of the patches, from the weakest to the strongest.

    `floor` is added to each variance, so that directions which hold only noise are not magnified.
    """
    patches = nn.functional.unfold(images.cpu().double(), patch).transpose(0, 1).flatten(1)
    variances, directions = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    return (directions / (variances + floor).sqrt()).T


def as_identity(layer: nn.Conv2d) -> nn.Conv2d:
    """Its first outputs start as copies of its inputs."""
    nn.init.dirac_(layer.weight.data[: layer.in_channels])
    return layer


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return as_identity(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))


def unscaled_norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm
