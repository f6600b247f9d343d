"""Targets as the steps are given them, where torchvision's own forms would drift from the pixels."""

from typing import Any

import numpy as np
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from visionrig.augment.placement import Size, TvTensors

_LEAST_SHOWN = 0.2  # of a box, or of the crop if that is smaller. Nothing could be told from less.


class MovingMask(tv_tensors.Mask):
    """It is resized by the pixels' middles. torchvision goes by their corners, which is half a pixel off."""


@functional.register_kernel("resize", MovingMask)
def _resize(mask: MovingMask, size: Any, *_: Any, max_size: int | None = None, **__: Any) -> Tensor:
    planes = mask.as_subclass(Tensor)[None]
    resized = functional.resize_image(planes, size, InterpolationMode.NEAREST_EXACT, max_size)
    return tv_tensors.wrap(resized[0], like=mask)


@functional.register_kernel("resized_crop", MovingMask)
def _resized_crop(
    mask: MovingMask, top: int, left: int, height: int, width: int, size: Any, **_: Any
) -> Tensor:
    return _resize(functional.crop(mask, top, left, height, width), size)


class MovingPoints(tv_tensors.KeyPoints):
    """A mirror takes x to W − x, as it does a box's side. torchvision takes it to W − 1 − x."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return MovingPoints(self.as_subclass(Tensor).clone(), canvas_size=self.canvas_size)


@functional.register_kernel("pad", MovingPoints)
def _pad(points: MovingPoints, padding: list[int], **_: Any) -> Tensor:
    """What fills the margin makes no difference to a point."""
    padded, size = functional.pad_keypoints(points.as_subclass(Tensor), points.canvas_size, padding)
    return MovingPoints(padded, canvas_size=size)


@functional.register_kernel("horizontal_flip", MovingPoints)
def _mirror(points: MovingPoints, axis: int = 0) -> Tensor:
    mirrored = points.as_subclass(Tensor).clone()
    mirrored[..., axis] = points.canvas_size[1 - axis] - mirrored[..., axis]
    return tv_tensors.wrap(mirrored, like=points)


@functional.register_kernel("vertical_flip", MovingPoints)
def _turn_over(points: MovingPoints) -> Tensor:
    return _mirror(points, axis=1)


def for_each(function: Any, moving: TvTensors, *arguments: Any) -> TvTensors:
    """Move all targets by one of torchvision's functions."""
    return {name: own if name == "labels" else function(own, *arguments) for name, own in moving.items()}


def drop_cut_off(whole: TvTensors, cut: TvTensors, size: Size) -> TvTensors:
    """In a crop of this size, mark slivers of boxes and points outside it, so that they are dropped."""
    if "boxes" in cut:
        before, after = ((own["boxes"][:, 2:] - own["boxes"][:, :2]).prod(1) for own in (whole, cut))
        cut["boxes"][after < _LEAST_SHOWN * before.clamp(max=size[0] * size[1])] = 0
    if "points" in cut:
        points = cut["points"].numpy()
        points[((points < 0) | (points >= size[::-1])).any(-1)] = -np.inf
    return cut


def with_compass(moving: TvTensors, size: Size) -> TvTensors:
    """With three more points, whose order around the clock tells whether any step has mirrored the image."""
    points = np.array([[1, 1], [2, 1], [1, 2]], np.float32) * size[::-1] / 3
    return moving | {"compass": MovingPoints(points, canvas_size=size)}


def is_mirrored(moved: TvTensors) -> bool:
    if "compass" not in moved:
        return False
    points = moved["compass"].numpy()
    return bool(np.linalg.det(points[1:] - points[0]) < 0)
