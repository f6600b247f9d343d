"""The commonest start of a pipeline, zero-pad and crop, done while its images are fetched from the set.

Apart, those are three passes over memory, and memory is what bounds a CPU here.
"""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.geometry import crop, cut_out, draw_corner, pad
from visionrig.augment.tensors import take
from visionrig.randomness import Draws


def can_fuse(first: object = None, second: object = None) -> bool:
    if not isinstance(first, v2.Pad) or not isinstance(second, v2.RandomCrop):
        return False
    zeros = first.padding_mode == "constant" and not np.any(first.fill) and isinstance(first.padding, int)
    return zeros and not second.padding and not second.pad_if_needed


def fetch_cropped(
    source: Tensor, rows: np.ndarray, margin: int, size: tuple[int, int], draws: Draws
) -> Tensor:
    """What `random_crop(pad(source[rows], margin))` gives, for a crop no larger than the images."""
    count, height, width, channels = source.shape
    top, left = draw_corner(np.array([height, width]) + 2 * margin - size, draws)
    images = cut_out(source, rows, top - margin, left - margin, size)
    # What the lines picked up in place of the padding is blanked: whole lines, then the ends of the others.
    y, lines = (top - margin)[:, None] + np.arange(size[0]), images.view(len(rows), size[0], -1)
    lines.flatten(0, 1).numpy()[np.flatnonzero((y < 0) | (y >= height))] = 0
    real = np.pad(np.ones(width * channels, np.uint8), margin * channels)
    masks = np.lib.stride_tricks.sliding_window_view(real, size[1] * channels)[left * channels]
    lines.mul_(torch.from_numpy(masks)[:, None])
    # The set's first and last images have no neighbours, so their lines were clipped out of place.
    if len(ends := np.flatnonzero(np.minimum(rows, count - 1 - rows) * height * width < margin)):
        images[ends] = crop(pad(take(source, rows[ends]), margin), top[ends], left[ends], size)
    return images
