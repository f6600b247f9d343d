"""The commonest start of a pipeline, zero-pad, crop and mirror, done as its images are fetched from the set.

Apart, those steps make many passes over memory, and memory is what bounds a CPU here.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.geometry import cut_out, draw_corner, draw_flips
from visionrig.augment.tensors import channels_first, take
from visionrig.randomness import Draws


def fusable(steps: Sequence[object], sides: Sequence[int]) -> int:
    """How many of the first steps `fetch` can run on images with these sides: 0, 2 or 3."""
    pad, crop, flip = [*steps, None, None, None][:3]
    if not isinstance(pad, v2.Pad) or not isinstance(crop, v2.RandomCrop):
        return 0
    zeros = pad.padding_mode == "constant" and not np.any(pad.fill) and isinstance(pad.padding, int)
    if (
        not zeros
        or crop.padding
        or crop.pad_if_needed
        or np.greater(crop.size, np.add(sides, 2 * pad.padding)).any()
    ):
        return 0
    return 3 if isinstance(flip, v2.RandomHorizontalFlip) else 2


def fetch(source: Tensor, rows: np.ndarray, steps: Sequence[v2.Transform], draws: Sequence[Draws]) -> Tensor:
    """What the steps, each with its own draws, would make of `source[rows]`."""
    margin, size = steps[0].padding, steps[1].size
    _, height, width, channels = source.shape
    room = np.array([height, width]) + 2 * margin - size
    top, left = draw_corner(room, draws[1])
    mirrored = draw_flips(steps[2], draws[2]) if len(steps) == 3 else np.zeros(len(rows), bool)

    # The padding to the left of an image's lines and above it also serves the line and the image before.
    canvas = _canvas(len(rows) + 1, margin, (height, width, channels), threading.get_ident())
    order, plain = np.argsort(mirrored, kind="stable"), len(rows) - mirrored.sum()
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
