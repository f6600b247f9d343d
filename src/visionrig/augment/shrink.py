"""A photo's first resize, done together with its decoding.

A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work. That is used
only while twice the pixels that the resize keeps remain each way, so its filter still shapes the result.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.functional import _compute_resized_output_size, pil_modes_mapping

from visionrig.augment.resize import draw_boxes
from visionrig.randomness import Draws

Opener = Callable[[float], Image.Image]  # decodes an image at most this many times smaller

_MARGIN = 2


def can_shrink(step: object) -> bool:
    resizes = type(step) in (v2.Resize, v2.RandomResizedCrop)
    return resizes and isinstance(getattr(step, "interpolation", None), InterpolationMode | str)


def source_boxes(step: v2.Resize | v2.RandomResizedCrop, sizes: np.ndarray, draws: Draws) -> np.ndarray:
    """The (top, left, height, width) of each photo that the step keeps."""
    if isinstance(step, v2.RandomResizedCrop):
        return draw_boxes(step, sizes, draws)
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def open_resized(
    step: v2.Resize | v2.RandomResizedCrop, opener: Opener, size: list[int], box: list[int]
) -> Image.Image:
    top, left, height, width = box
    rows, columns = _compute_resized_output_size((height, width), step.size, getattr(step, "max_size", None))
    image = opener(min(height / rows, width / columns) / _MARGIN)
    resample = pil_modes_mapping[InterpolationMode(step.interpolation)]
    if image.height == size[0]:
        whole = [height, width] == size
        return (image if whole else image.crop((left, top, left + width, top + height))).resize(
            (columns, rows), resample
        )
    down, across = image.height / size[0], image.width / size[1]
    right, bottom = min((left + width) * across, image.width), min((top + height) * down, image.height)
    return image.resize((columns, rows), resample, (left * across, top * down, right, bottom))
