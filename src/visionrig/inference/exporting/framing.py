"""The eval steps in operations that can be exported for images of any size, and the way back from them.

Resizing and cropping are linear along each axis, so a matrix for each does both. Its numbers follow the
image's size, and its rows are always as many. The filters are Pillow's, and outside a graph Pillow does it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment.resize import Opener, open_resized, to_picture
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import Images, pixels_of
from visionrig.errors import UserError

Step = Mapping[str, Any]  # as the notes of an exported model list it


def _sinc(x: Tensor) -> Tensor:
    angles = x.clamp(min=1e-6) * math.pi
    return angles.sin() / angles


def _cubic(x: Tensor) -> Tensor:
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))


_FILTERS: dict[str, Callable[[Tensor], Tensor]] = {  # of the distance from a pixel's centre
    "bilinear": lambda x: (1 - x).clamp(min=0),
    "bicubic": _cubic,
    "lanczos": lambda x: _sinc(x) * _sinc(x / 3) * (x < 3),
    "hamming": lambda x: _sinc(x) * (0.54 + 0.46 * (x * math.pi).cos()) * (x < 1),
}
_SETTINGS = {  # that each step may have
    "Resize": {"size", "interpolation", "antialias"},
    "CenterCrop": {"size"},
    "Letterbox": {"size", "fill", "interpolation"},
    "Pad": {"padding", "fill", "padding_mode"},
}
_PADDING_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}  # torch's names for them


def describe_step(step: Any) -> Step:
    """For a part of a `Compose`, which has no config of its own."""
    name = f"torchvision.transforms.v2.{type(step).__name__}"
    if type(step) is v2.CenterCrop:
        return {"step": name, "size": list(step.size)}
    if type(step) is v2.Resize and step.max_size is None:
        size = step.size[0] if len(step.size) == 1 else list(step.size)
        interpolation = getattr(step.interpolation, "value", step.interpolation)
        return {"step": name, "size": size, "interpolation": interpolation}
    return {"step": repr(step)}


@dataclass(frozen=True)
class Frame:
    """Where the original lies in the model's input. Its tensors have a y and an x."""

    size: Sequence[int]  # of the original
    start: Tensor
    scale: Tensor

    def points_back(self, points: Tensor) -> Tensor:
        """[…, 2] of x and y."""
        moved = (points - self.start.flip(0).float()) / self.scale.flip(0).float()
        return torch.minimum(moved.clamp(min=0), _as_tensor(self.size).flip(0).float())

    def planes_back(self, planes: Tensor) -> Tensor:
        """[…, h, w] without its padding, at the original's size."""

        def matrix(axis: int) -> Tensor:
            centres = self.start[axis] + _centres(self.size[axis]) * self.scale[axis]
            weights = _weights(centres, self.scale[axis], planes.shape[axis - 2], "bilinear")
            weights = weights * self.covers(axis, planes.shape[axis - 2])
            return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)

        return matrix(0) @ planes @ matrix(1).T

    def covers(self, axis: int, length: int) -> Tensor:
        places = (_centres(length) - self.start[axis]) / self.scale[axis]
        return (places > 0) & (places < _as_tensor(self.size)[axis])


@dataclass(frozen=True)
class _Stage:
    """A resize, and a window of a fixed size on its result."""

    resize: Step | None
    window: Sequence[int]

    def place(self, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The size of the resized image, and where it starts in the window."""
        sides, window = _as_tensor(size), _as_tensor(self.window)
        if self.resize is None:
            scaled = sides
        elif _kind(self.resize) == "Letterbox":
            scaled = (sides * (window / sides).min()).round().clamp(min=1)
        elif np.size(self.resize["size"]) == 1:
            scaled = (int(np.ravel(self.resize["size"])[0]) * sides / sides.min()).floor()
        else:
            scaled = _as_tensor(self.resize["size"])
        margin = (window - scaled) / 2
        return scaled, torch.where(margin > 0, margin.floor(), margin.round())

    @property
    def interpolation(self) -> str:
        return (self.resize or {}).get("interpolation", "bilinear")

    @property
    def fill(self) -> int:
        return self.resize.get("fill", 128) if self.resize and _kind(self.resize) == "Letterbox" else 0

    def __call__(self, pixels: Tensor, frame: Frame) -> tuple[Tensor, Frame]:
        size = pixels.shape[2:]
        scaled, start = self.place(size)
        scale = scaled / _as_tensor(size)
        own = Frame(size, start, scale)

        def matrix(axis: int) -> Tensor:
            centres = (_centres(self.window[axis]) - start[axis]) / scale[axis]
            weights = _weights(centres, 1 / scale[axis], size[axis], self.interpolation)
            return weights / weights.sum(1, keepdim=True).clamp(min=1e-6)

        pixels = _as_bytes(matrix(0) @ _as_bytes(pixels @ matrix(1).T))
        is_image = own.covers(0, self.window[0])[:, None] & own.covers(1, self.window[1])
        moved = replace(frame, start=frame.start * scale + start, scale=frame.scale * scale)
        return torch.where(is_image, pixels, float(self.fill)), moved

    def read(self, opener: Opener, size: Sequence[int]) -> tuple[Image.Image, Frame]:
        """The same through Pillow, from a decoding that is as small as a run's."""
        scaled, start = self.place(size)
        (height, width), (top, left) = scaled.int().tolist(), start.int().tolist()
        resize = v2.Resize((height, width), InterpolationMode(self.interpolation))
        resized = to_picture(open_resized(resize, opener, list(size), [0, 0, *size]))
        window = Image.new(resized.mode, list(self.window[::-1]), (self.fill,) * len(resized.mode))
        window.paste(resized, (left, top))
        return window, Frame(size, start, scaled / _as_tensor(size))


@dataclass(frozen=True)
class _Padding:
    sides: Sequence[int]  # left, top, right, bottom
    fill: float
    mode: str

    def __call__(self, pixels: Tensor, frame: Frame) -> tuple[Tensor, Frame]:
        left, top, right, bottom = self.sides
        pixels = functional.pad(pixels, [left, right, top, bottom], self.mode, self.fill or None)
        return pixels, replace(frame, start=frame.start + _as_tensor([top, left]))


class Framing:
    """From uint8 [N, H, W, C] to the floats from 0 to 1 that an exported model takes. No step, no resize."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._stages: list[_Stage | _Padding] = []
        pending = None  # a resize whose result has no fixed size
        for step in steps:
            kind = _kind(step)
            if pending and kind != "CenterCrop":
                break
            if kind == "Pad":
                self._stages.append(_read_padding(step))
            elif kind == "Resize" and np.size(step["size"]) == 1:
                pending = step
            else:
                resize = pending if kind == "CenterCrop" else step
                self._stages.append(_Stage(resize, np.resize(step["size"], 2).tolist()))
                pending = None
        if pending:
            raise UserError("its eval steps give each image a shape of its own")

    def __call__(self, images: Tensor) -> tuple[Tensor, Frame]:
        whole = Frame(images.shape[1:3], _as_tensor([0, 0]), _as_tensor([1, 1]))
        return _apply(self._stages, images, whole)

    def read(self, store: Images, row: int, channels: int) -> tuple[Tensor, Frame]:
        """The same for an image of a store, in a fraction of the time."""
        if not self._stages or isinstance(self._stages[0], _Padding):
            return self(as_batch(store.open(row), channels))
        opener = partial(pixels_of, store, row, channels)
        picture, frame = self._stages[0].read(opener, store.sizes[row].tolist())
        return _apply(self._stages[1:], as_batch(picture, channels), frame)


def _apply(stages: Sequence[_Stage | _Padding], images: Tensor, frame: Frame) -> tuple[Tensor, Frame]:
    pixels = images.permute(0, 3, 1, 2).float()
    for stage in stages:
        pixels, frame = stage(pixels, frame)
    return pixels / 255, frame


def as_batch(picture: Image.Image, channels: int) -> Tensor:
    """uint8 [1, H, W, C]."""
    return torch.from_numpy(np.atleast_3d(np.array(with_channels(picture, channels))))[None]


def _kind(step: Step) -> str:
    library, _, kind = step["step"].rpartition(".")
    is_known = library.startswith("torchvision.") or step["step"] == "visionrig.augment.Letterbox"
    given = {name for name, value in step.items() if value is not None} - {"step"}
    has_filter = step.get("interpolation", "bilinear") in (*_FILTERS, "nearest", "nearest-exact")
    if not (is_known and kind in _SETTINGS and given <= _SETTINGS[kind] and has_filter):
        raise UserError(f"its eval step {step['step']} is no plain resize, crop, padding or letterbox")
    return kind


def _read_padding(step: Step) -> _Padding:
    mode = _PADDING_MODES.get(step.get("padding_mode", "constant"))
    fill = step.get("fill") or 0
    if mode is None or np.size(fill) > 1:
        raise UserError("its padding is symmetric, or has a colour")
    return _Padding(np.resize(step["padding"], 4).tolist(), float(fill) * (mode == "constant"), mode)


def _weights(centres: Tensor, stride: Tensor, length: int, interpolation: str) -> Tensor:
    """[centres, length] of how much each pixel counts. A filter widens as the image shrinks."""
    if interpolation.startswith("nearest"):
        return (centres.floor()[:, None] + 0.5 == _centres(length)).float()
    distances = (centres.float()[:, None] - _centres(length).float()).abs()
    return _FILTERS[interpolation](distances / stride.float().clamp(min=1))


def _centres(length: int) -> Tensor:
    return torch.arange(length).double() + 0.5


def _as_tensor(sides: Sequence[int]) -> Tensor:
    """They may be an input's, which are unknown while it is traced."""
    return torch.stack([torch.scalar_tensor(side, dtype=torch.float64) for side in sides])


def _as_bytes(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).floor().clamp(0, 255)
