"""Operations that resample: resizes and affine warps of a batch, and a photo's resize as it is decoded."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.functional import pil_modes_mapping

from visionrig.augment.geometry import pad
from visionrig.augment.tensors import (
    channels_first,
    channels_last,
    fill_color,
    from_planes,
    on_device,
    to_planes,
)
from visionrig.private_apis import resized_size
from visionrig.randomness import Draws

Pair = tuple[ArrayLike, ArrayLike]
Pixels = Image.Image | np.ndarray  # an array is uint8 [H, W, C]

_MARGINS = {v2.Resize: 2, v2.RandomResizedCrop: 1.25}  # wider for what evaluation uses
_IN_TORCH = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)
ATTEMPTS = 10  # as in torchvision, before it gives up on finding a box that fits


def fixed_resize(step: v2.Resize, images: Tensor, draws: Draws) -> Tensor:
    mode = InterpolationMode(step.interpolation)
    if not images.is_cpu:
        size = resized_size((images.shape[1], images.shape[2]), step.size, step.max_size)
        return resize_by_products(images, size, mode)
    resized = v2.functional.resize(channels_first(images), step.size, mode, step.max_size, antialias=True)
    return channels_last(resized)


def resize_by_products(images: Tensor, size: Sequence[int], mode: InterpolationMode) -> Tensor:
    """The bytes that torch's CPU kernel gives. Its GPU kernel rounds otherwise, which would change scores."""
    planes = to_planes(images)
    for old, new in ((images.shape[2], size[1]), (images.shape[1], size[0])):
        weights = on_device(_fixed_point_weights(old, new, mode.value), images)
        planes = (planes @ weights).add_(0.5).floor_().clamp_(0, 255).mT
    return from_planes(planes)


@lru_cache(maxsize=32)
def _fixed_point_weights(old: int, new: int, mode: str) -> np.ndarray:
    """[old, new], with the bits that an int16 has room for, up to the 16 that float32 sums exactly."""
    lit_pixels = torch.eye(old, dtype=torch.float64)[None, None]
    weights = torch.nn.functional.interpolate(lit_pixels, (old, new), mode=mode, antialias=True)[0, 0].numpy()
    scale = next((2**bits for bits in (14, 15) if weights.max() * 2 ** (bits + 1) + 0.5 >= 2**15), 2**16)
    return (np.trunc(weights * scale + np.copysign(0.5, weights)) / scale).astype(np.float32)


def random_resized_crop(step: v2.RandomResizedCrop, images: Tensor, draws: Draws) -> Tensor:
    """Pillow's antialiased resampling as two matrix products, with a pair of matrices for each image."""
    boxes = draw_boxes(step, np.tile(images.shape[1:3], (len(images), 1)), draws)
    top, left, height, width = on_device(boxes.astype(np.float32), images).T
    mode = InterpolationMode(step.interpolation)
    across = _resampling(left, width, images.shape[2], step.size[1], mode)
    down = _resampling(top, height, images.shape[1], step.size[0], mode)
    planes = to_planes(images)
    planes = (planes.flatten(1, 2) @ across.mT).round_().clamp_(0, 255).unflatten(1, planes.shape[1:3])
    return from_planes((down[:, None] @ planes).round_().clamp_(0, 255))


def draw_boxes(step: v2.Resize | v2.RandomResizedCrop, sizes: np.ndarray, draws: Draws) -> np.ndarray:
    """The [N, 4] of (top, left, height, width) that the step keeps of images with the [N, 2] `sizes`."""
    if isinstance(step, v2.Resize):
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    height, width = sizes.T
    tries = draws.times(ATTEMPTS)
    area = (height * width)[:, None] * tries.uniform("area", *step.scale)
    ratio = np.exp(tries.uniform("ratio", *np.log(step.ratio)))
    heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
    fits = (heights > 0) & (heights <= height[:, None]) & (widths > 0) & (widths <= width[:, None])
    found = fits.any(1)
    first = np.arange(len(sizes)), fits.argmax(1)
    # Where nothing fitted, the box is the largest central one of an allowed shape.
    h = np.where(found, heights[first], np.minimum(height, np.rint(width / min(step.ratio))))
    w = np.where(found, widths[first], np.minimum(width, np.rint(height * max(step.ratio))))
    top = np.where(found, draws.integers("top", height - h + 1), (height - h) // 2)
    left = np.where(found, draws.integers("left", width - w + 1), (width - w) // 2)
    return np.stack([top, left, h, w], axis=1).astype(np.int64)


def _resampling(start: Tensor, length: Tensor, source: int, target: int, mode: InterpolationMode) -> Tensor:
    """[N, target, source] weights that stretch each image's own span of a line to `target` pixels."""
    start, length = start[:, None, None], length[:, None, None]
    pixels = torch.arange(source, device=start.device) + 0.5 - start
    centres = (torch.arange(target, device=start.device)[:, None] + 0.5) * (length / target)
    x = ((pixels - centres) / (length / target).clamp(min=1)).abs_()
    if mode is InterpolationMode.BILINEAR:
        weights = (1 - x).clamp_(min=0)
    else:  # Keys' cubic, with a = -0.5
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((5 - x) * x - 8) * x + 4) * 0.5 * (x < 2))
    weights *= (pixels > 0) & (pixels < length)
    # On a grid of 2^-14, sums of weights times bytes are exact in float32, in whatever order they are made.
    return (weights / weights.sum(-1, keepdim=True)).mul_(2**14).round_().div_(2**14)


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


def shrink_for(step: v2.Resize | v2.RandomResizedCrop, box: list[int]) -> float:
    """How many times smaller an image may be decoded, if the step keeps this box of it."""
    height, width = box[2:]
    rows, columns = resized_size((height, width), step.size, getattr(step, "max_size", None))
    return min(height / rows, width / columns) / _MARGINS[type(step)]


def open_resized(
    step: v2.Resize | v2.RandomResizedCrop, opener: Opener, size: list[int], box: list[int]
) -> Pixels:
    """A photo's first resize, done together with its decoding. It draws nothing, so threads can share it.

    A JPEG decodes at a half, a quarter or an eighth of its size for a fraction of the work. That is used
    only while more pixels remain than the resize keeps, so that its own filter still shapes the result.
    """
    top, left, height, width = box
    rows, columns = resized_size((height, width), step.size, getattr(step, "max_size", None))
    shrink = shrink_for(step, box)
    image = opener(shrink) if shrink >= 2 else opener(rows=top + height)
    mode = InterpolationMode(step.interpolation)
    if isinstance(image, Image.Image) and image.height != size[0]:
        down, across = image.height / size[0], image.width / size[1]
        right, bottom = min((left + width) * across, image.width), min((top + height) * down, image.height)
        region = left * across, top * down, right, bottom
        return image.resize((columns, rows), pil_modes_mapping[mode], region)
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


def inverse_affine(
    angle: ArrayLike = 0.0,
    translate: Pair = (0, 0),
    scale: ArrayLike = 1.0,
    shear: Pair = (0, 0),
    center: tuple[float, float] = (0, 0),
) -> np.ndarray:
    """[N, 2, 3] maps from output to input (x, y), both measured from the middle of the image.

    The arguments mean what they do in torchvision's `affine`; any of them may hold a value for each image.
    """
    values = np.atleast_1d(angle, *shear, scale, *translate)
    turn, shear_x, shear_y, zoom, *shift = np.broadcast_arrays(*values)
    turn, shear_x, shear_y = np.radians([turn, shear_x, shear_y])
    x_axis = np.array([np.cos(turn - shear_y), np.sin(turn - shear_y)]) / np.cos(shear_y)
    y_axis = np.array([-np.sin(turn), np.cos(turn)]) - x_axis * np.tan(shear_x)
    linear = np.linalg.inv(np.array([x_axis, y_axis]).T * zoom[:, None, None])
    pivot = np.array(center)[:, None]
    return np.concatenate([linear, pivot - linear @ (pivot + np.array(shift).T[..., None])], axis=2)


def warp(step: v2.Transform, images: Tensor, matrices: np.ndarray) -> Tensor:
    """Apply the maps of `inverse_affine`, with the step's `interpolation` and `fill`."""
    count, height, width, channels = images.shape
    matrix = on_device(matrices.astype(np.float32), images)[..., None, None]
    x = torch.arange(width, device=images.device) - (width - 1) / 2
    y = torch.arange(height, device=images.device)[:, None] - (height - 1) / 2
    across = matrix[:, 0, 0] * x + (matrix[:, 0, 1] * y + matrix[:, 0, 2] + (width - 1) / 2)
    down = matrix[:, 1, 0] * x + (matrix[:, 1, 1] * y + matrix[:, 1, 2] + (height - 1) / 2)
    if InterpolationMode(step.interpolation) is InterpolationMode.NEAREST:
        # Whatever falls outside the image lands on a border of the fill colour.
        first = torch.arange(count, device=images.device)[:, None, None] * (height + 2) * (width + 2)
        index = down.round_().clamp_(-1, height).add_(1).mul_(width + 2)
        index = index.add_(across.round_().clamp_(-1, width).add_(1)).long().add_(first)
        table = pad(images, 1, fill=step.fill).view(-1, channels)
        return torch.from_numpy(table.numpy().take(index.numpy(), axis=0)) if table.is_cpu else table[index]
    color = fill_color(step.fill, images)[:, None, None]
    grid = torch.stack([(across * 2 + 1) / width - 1, (down * 2 + 1) / height - 1], dim=-1)
    planes = to_planes(images).sub_(color)
    sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    return from_planes(sampled.add_(color).round_())


def random_rotation(step: v2.RandomRotation, images: Tensor, draws: Draws) -> Tensor:
    return warp(step, images, inverse_affine(-draws.uniform("angle", *step.degrees)))


def draw_affine(step: v2.RandomAffine, height: int, width: int, draws: Draws) -> dict:
    across, down = np.multiply(step.translate or (0, 0), (width, height))
    shear = [*(step.shear or ()), 0, 0, 0, 0]
    return {
        "angle": draws.uniform("angle", *step.degrees),
        "translate": (np.rint(draws.uniform("x", -across, across)), np.rint(draws.uniform("y", -down, down))),
        "scale": draws.uniform("scale", *(step.scale or (1, 1))),
        "shear": (draws.uniform("shear x", *shear[:2]), draws.uniform("shear y", *shear[2:4])),
    }


def random_affine(step: v2.RandomAffine, images: Tensor, draws: Draws) -> Tensor:
    matrices = inverse_affine(**draw_affine(step, images.shape[1], images.shape[2], draws))
    return warp(step, images, matrices)
