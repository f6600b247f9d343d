"""Steps that mix something into an image: a blank or noisy box, or another image of its batch."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.geometry import crop
from visionrig.augment.resize import ATTEMPTS
from visionrig.augment.tensors import channels_first, channels_last, fill_color, on_device
from visionrig.errors import UserError
from visionrig.randomness import Draws, forked_rng, seed_everything, seed_globals
from visionrig.ranges import Fraction

LABEL_MIXERS = (v2.MixUp, v2.CutMix)


class Cutout(v2.Transform):
    """Zero a square around a random point; it may reach over the edge (DeVries and Taylor).

    `size` is its side in pixels, or as a fraction of the image's shorter side.
    """

    def __init__(self, size: PositiveInt | PositiveFloat = 0.5) -> None:
        super().__init__()
        self.size = size

    def box(self, y: Any, x: Any, height: int, width: int) -> np.ndarray:
        """(top, left, height, width) of the part of the square around (y, x) that is in the image."""
        side = self.size if isinstance(self.size, int) else round(self.size * min(height, width))
        top, left = np.maximum(y - side // 2, 0), np.maximum(x - side // 2, 0)
        bottom, right = np.minimum(y - side // 2 + side, height), np.minimum(x - side // 2 + side, width)
        return np.stack([top, left, bottom - top, right - left], axis=-1)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        height, width = v2.functional.get_size(inpt)
        box = self.box(int(torch.randint(height, ())), int(torch.randint(width, ())), height, width)
        return v2.functional.erase(inpt, *box.tolist(), v=torch.zeros(()))


def inside(boxes: np.ndarray, images: Tensor) -> Tensor:
    """An [N, H, W, 1] mask of the (top, left, height, width) boxes."""
    top, left, height, width = on_device(boxes, images).T[..., None]
    y, x = (torch.arange(length, device=images.device) for length in images.shape[1:3])
    rows = (y >= top) & (y < top + height)
    columns = (x >= left) & (x < left + width)
    return rows[:, :, None, None] & columns[:, None, :, None]


def cutout(step: Cutout, images: Tensor, draws: Draws) -> Tensor:
    height, width = images.shape[1:3]
    boxes = step.box(draws.integers("y", height), draws.integers("x", width), height, width)
    return images.masked_fill_(inside(boxes, images), 0)


def draw_erased(step: Any, height: int, width: int, draws: Draws) -> np.ndarray:
    """[N, 4] boxes by the step's `p`, `scale` and `ratio`. An image that is left alone has an empty one."""
    tries = draws.times(ATTEMPTS)
    area = height * width * tries.uniform("area", *step.scale)
    ratio = np.exp(tries.uniform("ratio", *np.log(step.ratio)))
    heights, widths = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (heights < height) & (widths < width)
    erased = fits.any(1) & draws.chance("erase", step.p)
    first = np.arange(len(draws)), fits.argmax(1)
    h, w = heights[first] * erased, widths[first] * erased
    top, left = draws.integers("top", height - h + 1), draws.integers("left", width - w + 1)
    return np.stack([top, left, h, w], axis=1).astype(np.int64)


def random_erasing(step: v2.RandomErasing, images: Tensor, draws: Draws) -> Tensor:
    boxes = draw_erased(step, images.shape[1], images.shape[2], draws)
    if step.value is not None:
        return torch.where(inside(boxes, images), fill_color(step.value, images).to(images.dtype), images)
    noise = np.zeros(images.shape, np.float32)
    for canvas, key, (top, left, height, width) in zip(noise, draws.at("noise").keys, boxes, strict=True):
        patch = canvas[top : top + height, left : left + width]
        patch[:] = np.random.default_rng(key).standard_normal(patch.shape, np.float32)
    return torch.where(inside(boxes, images), on_device(noise, images).to(images.dtype), images)


def is_batch_step(step: Any) -> bool:
    """Whether it is a user's step that needs two arguments: a batch's images, and their targets."""
    try:
        arguments = inspect.signature(getattr(step, "forward", step)).parameters.values()
    except (TypeError, ValueError):  # It is no function, or a built-in one without a signature.
        return False
    required = [argument for argument in arguments if argument.default is argument.empty]
    return sum(argument.kind <= argument.POSITIONAL_OR_KEYWORD for argument in required) == 2


def takes_labels(step: Any) -> bool:
    return isinstance(step, LABEL_MIXERS) or is_batch_step(step)


@dataclass(frozen=True)
class RandomPatch:
    """Paste a random patch of another training image, as an occlusion (Zhou et al.). The label stays."""

    p: Fraction = 0.5
    scale: Sequence[float] = (0.01, 0.5)
    ratio: Sequence[float] = (0.1, 10.0)


def mixes_images(step: Any) -> bool:
    return isinstance(step, RandomPatch) or takes_labels(step)


def random_patch(step: RandomPatch, images: Tensor, draws: Draws) -> Tensor:
    height, width = images.shape[1:3]
    boxes = draw_erased(step, height, width, draws)
    down = (draws.integers("source top", height - boxes[:, 2] + 1) - boxes[:, 0]) % height
    across = (draws.integers("source left", width - boxes[:, 3] + 1) - boxes[:, 1]) % width
    neighbours = crop(images.roll(1, 0).repeat(1, 2, 2, 1), down, across, (height, width))
    return torch.where(inside(boxes, images), neighbours, images)


def mix_labels(
    mixers: Sequence[v2.MixUp | v2.CutMix], images: Tensor, labels: Tensor, classes: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Let one of torchvision's own mixers, chosen at random, blend the batch and its labels."""
    draws = draws[:1].at("mix")
    mixer = mixers[draws.integers("which", len(mixers))[0]]
    soft = labels if labels.ndim == 2 else labels[:, None] == torch.arange(classes, device=labels.device)
    with forked_rng():
        seed_globals(draws.keys[0])
        mixed, soft = mixer(channels_first(images), soft.float())
    return channels_last(mixed), soft


def run_batch_step(
    key: str, step: Any, images: Tensor, labels: Tensor, classes: int, draws: Draws
) -> tuple[Tensor, Tensor]:
    images = channels_first(images)
    with forked_rng():
        seed_everything(images.device, draws[:1].at(key).keys[0])
        returned = step(images, labels)
    found = None
    if isinstance(returned, tuple | list):
        found = [item.shape if isinstance(item, Tensor) else type(item).__name__ for item in returned]
    if found not in ([images.shape, (len(images),)], [images.shape, (len(images), classes)]):
        raise UserError(
            f"{key} must return two tensors: images of {list(images.shape)}, and either [{len(images)}] "
            f"class numbers or [{len(images)}, {classes}] probabilities. "
            f"It returned {found or type(returned).__name__}."
        )
    images, labels = returned
    return channels_last(images), labels.float() if labels.ndim == 2 else labels
