"""A photo's first resize, done together with its decoding. It draws nothing itself, so threads can share it.

A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work. That is used
only while more pixels remain than the resize keeps, so that its own filter still shapes the result.
"""

from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.functional import pil_modes_mapping

from visionrig.augment.resize import draw_boxes
from visionrig.private_apis import resized_size
from visionrig.randomness import Draws

Pixels = Image.Image | np.ndarray  # an array is uint8 [H, W, C]

_MARGINS = {v2.Resize: 2, v2.RandomResizedCrop: 1.25}  # wider for what evaluation uses
_IN_TORCH = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)


class Opener(Protocol):
    def __call__(self, shrink: float = 1, rows: int = 0) -> Pixels:
        """Decode an image at most `shrink` times smaller, or else at least its first `rows` rows."""


def to_picture(pixels: Pixels) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return pixels
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def can_shrink(step: object) -> bool:
    resizes = type(step) in _MARGINS
    return resizes and isinstance(getattr(step, "interpolation", None), InterpolationMode | str)


def source_boxes(step: v2.Resize | v2.RandomResizedCrop, sizes: np.ndarray, draws: Draws) -> np.ndarray:
    """The (top, left, height, width) of each photo that the step keeps."""
    if isinstance(step, v2.RandomResizedCrop):
        return draw_boxes(step, sizes, draws)
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def open_resized(
    step: v2.Resize | v2.RandomResizedCrop, opener: Opener, size: list[int], box: list[int]
) -> Pixels:
    top, left, height, width = box
    rows, columns = resized_size((height, width), step.size, getattr(step, "max_size", None))
    shrink = min(height / rows, width / columns) / _MARGINS[type(step)]
    image = opener(shrink) if shrink >= 2 else opener(rows=top + height)
    mode = InterpolationMode(step.interpolation)
    if isinstance(image, Image.Image) and image.height != size[0]:
        down, across = image.height / size[0], image.width / size[1]
        right, bottom = min((left + width) * across, image.width), min((top + height) * down, image.height)
        return image.resize(
            (columns, rows), pil_modes_mapping[mode], (left * across, top * down, right, bottom)
        )
    if isinstance(image, np.ndarray):
        image = image[top : top + height, left : left + width]
    elif [height, width] != size:
        image = image.crop((left, top, left + width, top + height))
    # torch's kernel for bytes is the faster. Evaluation keeps Pillow's, whose very bytes weights expect.
    if isinstance(step, v2.RandomResizedCrop) and mode in _IN_TORCH:
        planes = torch.from_numpy(np.atleast_3d(np.array(image)))[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(planes, (rows, columns), mode=mode.value, antialias=True)
        return resized[0].permute(1, 2, 0).numpy()
    return to_picture(image).resize((columns, rows), pil_modes_mapping[mode])
