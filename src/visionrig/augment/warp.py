"""Rotation, translation, scaling and shear."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment.geometry import pad
from visionrig.augment.tensors import (
    Fill,
    fill_color,
    from_planes,
    on_device,
    to_planes,
)
from visionrig.randomness import Draws

Pair = tuple[ArrayLike, ArrayLike]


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
    turn, shear_x, shear_y, zoom, *shift = np.broadcast_arrays(
        *np.atleast_1d(angle, *shear, scale, *translate)
    )
    turn, shear_x, shear_y = np.radians([turn, shear_x, shear_y])
    x_axis = np.array([np.cos(turn - shear_y), np.sin(turn - shear_y)]) / np.cos(shear_y)
    y_axis = np.array([-np.sin(turn), np.cos(turn)]) - x_axis * np.tan(shear_x)
    linear = np.linalg.inv(np.array([x_axis, y_axis]).T * zoom[:, None, None])
    pivot = np.array(center)[:, None]
    return np.concatenate([linear, pivot - linear @ (pivot + np.array(shift).T[..., None])], axis=2)


def warp(images: Tensor, matrices: np.ndarray, mode: InterpolationMode, fill: Fill) -> Tensor:
    count, height, width, channels = images.shape
    matrix = on_device(matrices.astype(np.float32), images)[..., None, None]
    x = torch.arange(width, device=images.device) - (width - 1) / 2
    y = torch.arange(height, device=images.device)[:, None] - (height - 1) / 2
    across = matrix[:, 0, 0] * x + (matrix[:, 0, 1] * y + matrix[:, 0, 2] + (width - 1) / 2)
    down = matrix[:, 1, 0] * x + (matrix[:, 1, 1] * y + matrix[:, 1, 2] + (height - 1) / 2)
    if mode is InterpolationMode.NEAREST:
        # Whatever falls outside the image lands on a border of the fill colour.
        first = torch.arange(count, device=images.device)[:, None, None] * (height + 2) * (width + 2)
        index = down.round_().clamp_(-1, height).add_(1).mul_(width + 2)
        index = index.add_(across.round_().clamp_(-1, width).add_(1)).long().add_(first)
        return _pixels(pad(images, 1, fill=fill).view(-1, channels), index)
    color = fill_color(fill, images)[:, None, None]
    grid = torch.stack([(across * 2 + 1) / width - 1, (down * 2 + 1) / height - 1], dim=-1)
    planes = to_planes(images).sub_(color)
    sampled = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    return from_planes(sampled.add_(color).round_())


def _pixels(table: Tensor, index: Tensor) -> Tensor:
    return torch.from_numpy(table.numpy().take(index.numpy(), axis=0)) if table.is_cpu else table[index]


def random_rotation(step: v2.RandomRotation, images: Tensor, draws: Draws) -> Tensor:
    matrices = inverse_affine(-draws.uniform("angle", *step.degrees))
    return warp(images, matrices, InterpolationMode(step.interpolation), step.fill)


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
    return warp(images, matrices, InterpolationMode(step.interpolation), step.fill)
