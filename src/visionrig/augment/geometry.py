"""Padding, cropping and mirroring: operations that move pixels without changing them."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.tensors import Fill, channels_first, channels_last, fill_color, take, where
from visionrig.randomness import Draws

_LARGE_IMAGE = 50_000  # values, from which one call for each image is quicker than gathering them first


def pad(images: Tensor, padding: int | Sequence[int], mode: str = "constant", fill: Fill = 0) -> Tensor:
    """`padding` is one, two or four numbers, in torchvision's order: left, top, right, bottom."""
    left, top, right, bottom = np.resize(padding, 4).tolist()
    count, height, width, channels = images.shape
    padded = images.new_empty(count, top + height + bottom, left + width + right, channels)
    if mode == "constant":
        padded.view(count, -1)[:] = (
            fill_color(fill, images).to(images.dtype).repeat(padded[0, ..., 0].numel())
        )
    padded[:, top : top + height, left : left + width] = images
    if mode != "constant":
        for axis, before, length, after in ((2, left, width, right), (1, top, height, bottom)):
            sources = np.pad(np.arange(length) + before, (before, after), mode)  # type: ignore[call-overload]
            for line in (*range(before), *range(before + length, len(sources))):
                padded.select(axis, line).copy_(padded.select(axis, int(sources[line])))
    return padded


def crop(images: Tensor, top: np.ndarray, left: np.ndarray, size: Sequence[int]) -> Tensor:
    return cut_out(images.contiguous(), np.arange(len(images)), top, left, size)


def cut_out(
    source: Tensor,
    rows: np.ndarray,
    top: np.ndarray,
    left: np.ndarray,
    size: Sequence[int],
    down: np.ndarray | int = 1,
) -> Tensor:
    """Each line of a crop is a run of bytes that starts at some pixel. Take those runs.

    Where `down` is -1, the lines go up from `top`. One that reaches beyond its image picks up what lies next
    to it in memory.
    """
    _, height, width, channels = source.shape
    runs = source.view(-1).unfold(0, size[1] * channels, channels)
    starts = np.multiply.outer(np.broadcast_to(down * width, len(rows)), np.arange(size[0]))
    starts += ((rows * height + top) * width + left)[:, None]
    return take(runs, starts.ravel()).view(len(rows), *size, channels)


def draw_corner(room: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """The top and left of crops that have this much `room` to move down and across."""
    return draws.integers("top", room[0] + 1), draws.integers("left", room[1] + 1)


def draw_flips(step: v2.RandomHorizontalFlip | v2.RandomVerticalFlip, draws: Draws) -> np.ndarray:
    return draws.chance("flip", step.p)


def flip(images: Tensor, chosen: np.ndarray, axis: int) -> Tensor:
    """Mirror the chosen images along `axis`: -1 is left to right, -2 is top to bottom."""
    if images.is_cpu and images.shape[1:].numel() > _LARGE_IMAGE:
        planes = channels_first(images)
        for row in np.flatnonzero(chosen).tolist():
            planes[row : row + 1] = planes[row : row + 1].flip(axis)
        return images
    return where(chosen, images, lambda some, _: channels_last(channels_first(some).flip(axis)))


def fixed_pad(step: v2.Pad, images: Tensor, draws: Draws) -> Tensor:
    return pad(images, step.padding, step.padding_mode, step.fill)


def random_crop(step: v2.RandomCrop, images: Tensor, draws: Draws) -> Tensor:
    left, right, top, bottom = step.padding or (0, 0, 0, 0)
    room = np.array(images.shape[1:3]) + np.array([top + bottom, left + right]) - step.size
    if step.pad_if_needed:
        tall, wide = np.maximum(-room, 0)
        left, right, top, bottom, room = left + wide, right + wide, top + tall, bottom + tall, abs(room)
    if room.min() < 0:
        height, width = room + step.size
        raise ValueError(
            f"the crop {step.size[0]} × {step.size[1]} is larger than the image, {height} × {width}"
        )
    if any((left, top, right, bottom)):
        images = pad(images, (left, top, right, bottom), step.padding_mode, step.fill)
    return crop(images, *draw_corner(room, draws), step.size)


def center_crop(step: v2.CenterCrop, images: Tensor, draws: Draws) -> Tensor:
    return v2.functional.center_crop(channels_first(images), step.size).permute(0, 2, 3, 1).contiguous()


def horizontal_flip(step: v2.RandomHorizontalFlip, images: Tensor, draws: Draws) -> Tensor:
    return flip(images, draw_flips(step, draws), axis=-1)


def vertical_flip(step: v2.RandomVerticalFlip, images: Tensor, draws: Draws) -> Tensor:
    return flip(images, draw_flips(step, draws), axis=-2)
