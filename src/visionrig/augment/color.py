"""Colour operations with a factor for each image.

They work on [N, C, H, W] float planes that hold whole numbers from 0 to 255, and round as torchvision
does on uint8. They use no fused or order-dependent arithmetic, so a batch's make-up changes no bit.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.tensors import from_planes, per_image, take, to_planes, where
from visionrig.randomness import Draws

Adjustment = Callable[[Tensor, Tensor], Tensor]


def grey(planes: Tensor) -> Tensor:
    if planes.shape[1] == 1:
        return planes
    red, green, blue = planes.split(1, dim=1)
    return (red * 0.2989).add_(green * 0.587).add_(blue * 0.114).floor_()


def _blend(planes: Tensor, other: Tensor, factor: Tensor) -> Tensor:
    other = other * (1 - factor)
    return planes.mul_(factor).add_(other).clamp_(0, 255).floor_()


def brightness(planes: Tensor, factor: Tensor) -> Tensor:
    return planes.mul_(factor).clamp_(0, 255).floor_()


def contrast(planes: Tensor, factor: Tensor) -> Tensor:
    total = grey(planes).sum(3, keepdim=True).long().sum(2, keepdim=True)
    return _blend(planes, total / planes[0, 0].numel(), factor)


def saturation(planes: Tensor, factor: Tensor) -> Tensor:
    return planes if planes.shape[1] == 1 else _blend(planes, grey(planes), factor)


def hue(planes: Tensor, shift: Tensor) -> Tensor:
    if planes.shape[1] == 1:
        return planes
    red, green, blue = planes.split(1, dim=1)
    high = torch.maximum(torch.maximum(red, green), blue)
    chroma = high - torch.minimum(torch.minimum(red, green), blue)
    # The hue in sixths of a turn is 0 + (g - b) / c, 2 + (b - r) / c or 4 + (r - g) / c, by the highest
    # channel. Masks of 0 and 1 choose among them, as torch.where is slow on a CPU.
    not_red, not_green = (high - red).clamp_(max=1), (high - green).clamp_(max=1)
    by_red, by_green, by_blue = green - blue, (blue - red).add_(chroma * 2), (red - green).add_(chroma * 4)
    chosen = by_blue.sub_(by_green).mul_(not_green).add_(by_green).sub_(by_red).mul_(not_red).add_(by_red)
    sixths = chosen.div_(chroma.clamp(min=1)).add_(shift * 6)
    for channel, peak in enumerate((0, 2, 4)):
        turns = (sixths - peak).div_(6)
        distance = turns.sub_(turns.round()).abs_().mul_(6)
        planes[:, channel : channel + 1] = high - distance.sub_(1).clamp_(0, 1).mul_(chroma)
    return planes.mul_(255.999 / 255).floor_()


def sharpness(planes: Tensor, factor: Tensor) -> Tensor:
    if min(planes.shape[2:]) > 2:
        inner = planes[..., 1:-1, 1:-1]
        rows = planes[..., :-2, :] + planes[..., 1:-1, :] + planes[..., 2:, :]
        blurred = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).add_(inner * 4).div_(13).round_()
        inner.add_(blurred.sub_(inner).mul_(1 - factor)).clamp_(0, 255).floor_()
    return planes


def adjust(images: Tensor, adjustment: Adjustment, factors: np.ndarray) -> Tensor:
    return from_planes(adjustment(to_planes(images), per_image(factors, images)))


ADJUSTMENTS = (brightness, contrast, saturation, hue)  # in the order that ColorJitter numbers them


def draw_jitter(step: v2.ColorJitter, draws: Draws) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """Each image's order of the four adjustments, and the factors of those that are switched on."""
    ranges = step.brightness, step.contrast, step.saturation, step.hue
    factors = [None if span is None else draws.uniform(number, *span) for number, span in enumerate(ranges)]
    return np.argsort(draws.at("order").times(4).keys, axis=1), factors


def color_jitter(step: v2.ColorJitter, images: Tensor, draws: Draws) -> Tensor:
    """Images that drew the same order go through together: few enough to stay in a CPU's cache."""
    orders, factors = draw_jitter(step, draws)
    active = {number: per_image(own, images) for number, own in enumerate(factors) if own is not None}
    orders = orders[np.isin(orders, list(active))].reshape(len(images), len(active))
    kinds = orders @ 4 ** np.arange(len(active))

    def jitter(some: Tensor, rows: np.ndarray) -> Tensor:
        planes = to_planes(some)
        for number in orders[rows[0]].tolist():
            planes = ADJUSTMENTS[number](planes, take(active[number], rows))
        return from_planes(planes)

    for kind in np.unique(kinds):
        images = where(kinds == kind, images, jitter, np.arange(len(images)))
    return images


def _to_grey(images: Tensor, channels: int) -> Tensor:
    return from_planes(grey(to_planes(images)).expand(-1, channels, -1, -1))


def grayscale(step: v2.Grayscale, images: Tensor, draws: Draws) -> Tensor:
    return _to_grey(images, step.num_output_channels)


def random_grayscale(step: v2.RandomGrayscale, images: Tensor, draws: Draws) -> Tensor:
    return where(draws.chance("grey", step.p), images, lambda some: _to_grey(some, some.shape[-1]))
