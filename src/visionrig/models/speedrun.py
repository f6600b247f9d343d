"""Networks that learn small images in few epochs.

The ideas are Keller Jordan's ("94% on CIFAR-10 in 3.29 Seconds on a Single GPU"): a frozen first layer
that whitens patches, convolutions that start as the identity, norms without a scale, and small logits.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.errors import UserError
from visionrig.models.layers import halving_pool

_PATCH = 2
_MOST_DIRECTIONS = 27  # of a patch; the weaker ones hold little but noise
_LARGEST_SIDE = 8  # Winograd's rounding errors grow with the side, to 0.005 % of the outputs' spread here.


class WhitenedNet(nn.Module):
    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        widths: Sequence[PositiveInt] = (32, 64, 160),
        depths: Sequence[PositiveInt] = (2, 2, 2),
        stride: PositiveInt = 2,
        logit_scale: PositiveFloat = 1.0,
        whitening_bias: bool = False,
        ceil_mode: bool = True,
    ) -> None:
        super().__init__()
        sizes = [2 * in_channels * _PATCH**2, *widths]
        self.whiten = nn.Conv2d(in_channels, sizes[0], _PATCH, stride, bias=whitening_bias)
        self.whiten.weight.requires_grad_(False)
        if self.whiten.bias is not None:
            nn.init.zeros_(self.whiten.bias)
        self.body = nn.Sequential(nn.GELU())
        for inputs, outputs, depth in _stages(sizes, depths):
            self.body.extend([_conv(inputs, outputs), halving_pool(ceil_mode), *_activation(outputs)])
            for _ in range(depth - 1):
                self.body.extend([_conv(outputs, outputs), *_activation(outputs)])
        self.head = nn.Linear(sizes[-1], num_classes, bias=False)
        nn.init.normal_(self.head.weight)
        self.logit_scale = logit_scale / sizes[-1]

    @torch.no_grad()
    def initialize(self, images: Tensor) -> None:
        """Set the first layer to the patches' principal directions, at unit variance and in both signs."""
        filters = _whitening_filters(images, _PATCH, floor=5e-4)
        self.whiten.weight.copy_(torch.cat([filters, -filters]).view(self.whiten.weight.shape))

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(self.whiten(images))
        return self.head(functional.max_pool2d(features, features.shape[2:]).flatten(1)) * self.logit_scale


class SpeedrunNet(nn.Module):
    """A relative of `WhitenedNet` that reaches a given accuracy with less arithmetic.

    Its first filters are learnt as mixtures of whitening filters, so whitening needs no layer of its own. One
    wide 1 × 1 layer at the end gives many classes room where that is cheapest. The head gets the sum of each
    feature's maximum and mean, an idea from the CIFAR speedruns, and gets it standardised.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        patch: PositiveInt = 4,
        stride: PositiveInt = 2,
        stem: PositiveInt = 32,
        widths: Sequence[PositiveInt] = (64, 128),
        depths: Sequence[PositiveInt] = (1, 1),
        features: PositiveInt = 896,
        logit_scale: PositiveFloat = 16.0,
    ) -> None:
        super().__init__()
        self.stem = _WhitenedConv(in_channels, stem, patch, stride)
        self.body = nn.Sequential(halving_pool(), *_activation(stem))
        sizes = [stem, *widths]
        for inputs, outputs, depth in _stages(sizes, depths):
            self.body.extend([_winograd(inputs, outputs), halving_pool(), *_activation(outputs)])
            for _ in range(depth - 1):
                self.body.append(_Residual(_winograd(outputs, outputs), *_activation(outputs)))
        self.body.append(_as_identity(nn.Conv2d(sizes[-1], features, 1, bias=False)))
        self.body.extend(_activation(features))
        self.standardize = nn.BatchNorm1d(features, momentum=0.2, affine=False)
        self.head = nn.Linear(features, num_classes, bias=False)
        nn.init.normal_(self.head.weight, std=0.3)
        self.logit_scale = logit_scale / features

    def initialize(self, images: Tensor) -> None:
        self.stem.whiten(images)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling over [N, places, C] leaves the gradient channels last, which is far quicker.
        places = self.body(self.stem(images)).permute(0, 2, 3, 1).flatten(1, 2)
        return self.head(self.standardize(places.amax(1) + places.mean(1)) * self.logit_scale)


class _WhitenedConv(nn.Module):
    basis: Tensor

    def __init__(self, inputs: int, outputs: int, patch: int, stride: int) -> None:
        super().__init__()
        self.patch = patch
        self.stride = stride
        self.padding = 0 if stride == 1 else max(0, patch - stride) // 2
        self.basis = nn.Buffer(torch.eye(inputs * patch**2)[-_MOST_DIRECTIONS:].clone())
        self.mixture = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, len(self.basis))))

    def whiten(self, images: Tensor) -> None:
        self.basis.copy_(_whitening_filters(images, self.patch, floor=5e-3)[-len(self.basis) :])

    def forward(self, images: Tensor) -> Tensor:
        filters = (self.mixture @ self.basis).unflatten(1, (-1, self.patch, self.patch))
        return functional.conv2d(images, filters, None, self.stride, self.padding)


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def _stages(sizes: Sequence[int], depths: Sequence[int]) -> Iterable[tuple[int, int, int]]:
    """Each stage's inputs, outputs and depth."""
    if len(depths) != len(sizes) - 1:
        raise UserError("model.widths and model.depths must each have one number for each stage.")
    return zip(sizes, sizes[1:], depths, strict=False)


def _whitening_filters(images: Tensor, patch: int, floor: float) -> Tensor:
    """One flat filter for each principal direction of the patches, from the weakest to the strongest.

    `floor` is added to each variance, so that directions which hold only noise are not magnified.
    """
    patches = functional.unfold(images.cpu().double(), patch).transpose(0, 1).flatten(1)
    variances, directions = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    return (directions / (variances + floor).sqrt()).T


def _as_identity(layer: nn.Conv2d) -> nn.Conv2d:
    """Its first outputs start as copies of its inputs."""
    nn.init.dirac_(layer.weight.data[: layer.in_channels])
    return layer


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return _as_identity(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))


def _winograd(inputs: int, outputs: int) -> nn.Conv2d:
    return _as_identity(WinogradConv2d(inputs, outputs))


def _activation(channels: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(channels, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [norm, nn.GELU()]


class WinogradConv2d(nn.Conv2d):
    """A 3 × 3 convolution that trains with far fewer multiplications on small maps (Lavin and Gray, 2016).

    A convolution is a product of polynomials. Both are evaluated at a few points, multiplied there, and
    interpolated back. A map of side s then takes (s + 2)² products for each pair of channels, and not 9 s².
    It is an ordinary convolution in evaluation, in half precision and on a GPU.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, *sides = maps.shape
        in_fp32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (self.training and maps.is_cpu and in_fp32 and max(sides) <= _LARGEST_SIDE):
            return super().forward(maps)
        of_maps, of_filters, back = _transforms(*sides)
        values = of_maps.expand(count, -1, -1).bmm(maps.permute(0, 2, 3, 1).flatten(1, 2))  # [N, points, C]
        filters = (of_filters @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)).unflatten(1, (channels, -1))
        products = values.transpose(0, 1).bmm(filters).transpose(0, 1)
        return back.expand(count, -1, -1).bmm(products).unflatten(1, sides).permute(0, 3, 1, 2)


@cache
def _transforms(height: int, width: int) -> list[Tensor]:
    """The matrices that evaluate a flat map and a flat filter, and the one that interpolates the result."""
    with torch.inference_mode(False):
        return [torch.kron(*pair).float() for pair in zip(_along(height), _along(width), strict=True)]


def _along(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Points that are evenly spread in angle keep the interpolation well conditioned."""
    angles = torch.arange(side + 2, dtype=torch.float64)[:, None] * math.pi / (side + 2)

    def powers(count: int) -> Tensor:
        return angles.cos() ** torch.arange(count) * angles.sin() ** torch.arange(count).flip(0)

    return powers(side), powers(3).flip(1), powers(side + 2).inverse()[1:-1].contiguous()
