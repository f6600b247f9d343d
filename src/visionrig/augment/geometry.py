"""Padding, cropping and mirroring: operations that move pixels without changing them."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.tensors import Fill, channels_first, channels_last, fill_color, take, where
from visionrig.randomness import Draws

Flip: TypeAlias = v2.RandomHorizontalFlip | v2.RandomVerticalFlip
_LARGE_IMAGE = 50_000  # values, from which one call for each image is quicker than gathering them first


class AlternatingFlip(v2.RandomHorizontalFlip):
    """Mirrors each image in every second epoch, so that a short run sees both of its sides equally often."""


def pad(images: Tensor, padding: int | Sequence[int], mode: str = "constant", fill: Fill = 0) -> Tensor:
    """`padding` is one, two or four numbers, in torchvision's order: left, top, right, bottom."""
    left, top, right, bottom = np.resize(padding, 4).tolist()
    count, height, width, channels = images.shape
    padded = images.new_empty(count, top + height + bottom, left + width + right, channels)
    if mode == "constant":
        colour = fill_color(fill, images).to(images.dtype)
        padded.view(count, -1)[:] = colour.repeat(padded[0, ..., 0].numel())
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


def draw_flips(step: Flip, draws: Draws) -> np.ndarray:
    return draws.in_turns(step.p) if isinstance(step, AlternatingFlip) else draws.chance("flip", step.p)


def random_flip(step: Flip, images: Tensor, draws: Draws) -> Tensor:
    chosen = draw_flips(step, draws)
    axis = -1 if isinstance(step, v2.RandomHorizontalFlip) else -2
    if images.is_cpu and images.shape[1:].numel() > _LARGE_IMAGE:
        planes = channels_first(images)
        for row in np.flatnonzero(chosen).tolist():
            planes[row : row + 1] = planes[row : row + 1].flip(axis)
        return images
    return where(chosen, images, lambda some: channels_last(channels_first(some).flip(axis)))


def fixed_pad(step: v2.Pad, images: Tensor, draws: Draws) -> Tensor:
    return pad(images, step.padding, step.padding_mode, step.fill)


def random_crop(step: v2.RandomCrop, images: Tensor, draws: Draws) -> Tensor:
    left, right, top, bottom = step.padding or (0, 0, 0, 0)
    room = np.array(images.shape[1:3]) + np.array([top + bottom, left + right]) - step.size
    if step.pad_if_needed:
        tall, wide = np.maximum(-room, 0)
        left, right, top, bottom = left + wide, right + wide, top + tall, bottom + tall
        room = abs(room)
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


def count_fusable(steps: Sequence[object], sides: Sequence[int]) -> int:
    """How many of the first steps `fetch_fused` can run on images with these sides: 0, 2 or 3."""
    pad, crop, flip = [*steps, None, None, None][:3]
    if not isinstance(pad, v2.Pad) or not isinstance(crop, v2.RandomCrop):
        return 0
    zeros = pad.padding_mode == "constant" and not np.any(pad.fill) and isinstance(pad.padding, int)
    if not zeros or crop.padding or crop.pad_if_needed:
        return 0
    if np.greater(crop.size, np.add(sides, 2 * pad.padding)).any():
        return 0
    return 3 if isinstance(flip, v2.RandomHorizontalFlip) else 2


def fetch_fused(
    source: Tensor, rows: np.ndarray, steps: Sequence[v2.Transform], draws: Sequence[Draws]
) -> Tensor:
    """What the steps, each with its own draws, would make of `source[rows]`.

    Zero-pad, crop and mirror is the commonest start of a pipeline. Apart, those steps make many passes over
    memory, and memory is what bounds a CPU here.
    """
    margin = steps[0].padding
    size = steps[1].size
    _, height, width, channels = source.shape
    room = np.array([height, width]) + 2 * margin - size
    top, left = draw_corner(room, draws[1])
    mirrored = draw_flips(steps[2], draws[2]) if len(steps) == 3 else np.zeros(len(rows), bool)

    # The padding to the left of an image's lines and above it also serves the line and the image before.
    canvas = _canvas(len(rows) + 1, margin, (height, width, channels), threading.get_ident())
    order = np.argsort(mirrored, kind="stable")
    plain = len(rows) - mirrored.sum()
    inside = canvas[:-1, margin:, margin:]
    torch.index_select(source, 0, torch.from_numpy(rows[order[:plain]]), out=inside[:plain])
    # Reversing all of an image's pixels is far quicker than reversing each line, but turns it upside down.
    pixels = take(source, rows[order[plain:]]).view(-1, 1, height * width, channels)
    inside[plain:] = channels_first(pixels).flip(-1).permute(0, 2, 3, 1).view(-1, height, width, channels)

    top = np.where(mirrored, height + 2 * margin - 1 - top, top)
    left = np.where(mirrored, room[1] - left, left)
    return cut_out(canvas, np.argsort(order), top, left, size, down=np.where(mirrored, -1, 1))


@lru_cache(maxsize=2)
def _canvas(count: int, margin: int, shape: tuple[int, int, int], thread: int) -> Tensor:
    """Nothing is ever written to its margins, so they stay zero from one use to the next."""
    with torch.inference_mode(False):
        return torch.zeros(count, margin + shape[0], margin + shape[1], shape[2], dtype=torch.uint8)
