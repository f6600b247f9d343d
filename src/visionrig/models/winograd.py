"""A 3 × 3 convolution that trains with far fewer multiplications on small maps (Lavin and Gray, 2016).

A convolution is a product of polynomials. Both are evaluated at a few points, multiplied there, and
interpolated back. A map of side s then takes (s + 2)² products for each pair of channels, and not 9 s².
"""

import math
from functools import cache

import torch
from torch import Tensor, nn

_LARGEST_SIDE = 8  # Rounding errors grow with the side. Here they are 0.005 % of the outputs' spread.


class WinogradConv2d(nn.Conv2d):
    """It is an ordinary convolution in evaluation, in half precision and on a GPU."""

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
