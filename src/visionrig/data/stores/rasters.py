"""Rasters are images that bytes in grey or RGB cannot hold. They reach the aug steps as floats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from visionrig.errors import UnreadableImage, UserError, some

_CORE = 0.5, 99.5  # percentiles
_FENCE = 0.5  # of the core's span, beyond which a value is far from the others
_FEW_LEVELS = 64  # of the 256 that a byte has
_SAMPLED_PIXELS = 1 << 16  # of one image
_OVERVIEW_PIXELS = 1 << 22


@dataclass(frozen=True)
class RasterImages:
    read: Callable[[int], np.ndarray]  # a row's [H, W, bands], as they are stored
    sizes: np.ndarray
    stored_bands: int
    bands: Sequence[int] | None = None  # those that are used, counted from 1
    value_range: Any = None  # [black, white], or such a pair for each used band. None is each image's own.
    is_normalized: bool = False  # whether the model is to get the values as they are, and so unclipped
    has_known_norm: bool = False  # whether the transform that has normalised them was found

    @property
    def channels(self) -> int:
        return len(self.bands) if self.bands else self.stored_bands

    def values(self, row: int) -> np.ndarray:
        values = self.read(row)
        if values.shape[2] == 1:  # A grey image may lie among colour ones.
            return np.broadcast_to(values, (*values.shape[:2], self.channels))
        return values[..., np.subtract(self.bands, 1)] if self.bands else values

    def planes(self, row: int, channels: int) -> tv_tensors.Image:
        """[C, H, W] from 0 to 1, and channels last in memory."""
        scaled = to_unit(self.values(row), self.value_range, clips=not self.is_normalized)
        planes = torch.from_numpy(scaled).permute(2, 0, 1)
        if channels == 1 and len(planes) == 3:
            planes = torch.tensordot(torch.tensor([0.299, 0.587, 0.114]), planes, 1)[None]
        return tv_tensors.Image(planes.expand(channels, -1, -1))

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        """Until the range is known, the only use of a picture is the search for copies."""
        if self.value_range is None:
            return overview(self.read(row))
        return as_shown(self.values(row), np.reshape(self.value_range, (-1, 2))[:3])


def to_unit(values: np.ndarray, value_range: Any, clips: bool = True) -> np.ndarray:
    """Bytes keep their own black and white. A value beyond the range is clipped, and NaN is black."""
    if values.dtype == np.uint8:
        return values * np.float32(1 / 255)
    pairs = find_range([values]) if value_range is None else value_range
    black, white = np.reshape(pairs, (-1, 2)).T
    # Large whole numbers and doubles may differ only in digits that float32 lacks.
    shifted = values - black.astype(np.float32 if values.itemsize <= 2 else np.float64)
    with np.errstate(over="ignore"):
        scaled = (shifted / (white - black).astype(shifted.dtype)).astype(np.float32, copy=False)
    np.nan_to_num(scaled, copy=False)
    return scaled.clip(0, 1, out=scaled) if clips else scaled


def as_shown(values: np.ndarray, value_range: Any = None) -> Image.Image:
    """The first three bands as a picture."""
    return unit_picture(to_unit(values[..., :3], value_range))


def overview(values: np.ndarray) -> Image.Image:
    """A picture in which every band has a part, by the image's own range."""
    step = int(np.ceil(np.sqrt(values.shape[0] * values.shape[1] / _OVERVIEW_PIXELS)))
    pixels = to_unit(values[::step, ::step], None)
    colours = [pixels[..., colour::3].mean(2) for colour in range(min(3, pixels.shape[2]))]
    return unit_picture(np.dstack(colours))


def unit_picture(pixels: np.ndarray) -> Image.Image:
    """Of [H, W, C] from 0 to 1. Two bands are red and green, and those after the third are not shown."""
    shown = np.rint(pixels[..., :3] * 255).astype(np.uint8)
    if shown.shape[2] == 1:
        return Image.fromarray(shown[..., 0])
    return Image.fromarray(np.pad(shown, [(0, 0), (0, 0), (0, 3 - shown.shape[2])]))


def sampled_blocks(values: np.ndarray) -> np.ndarray:
    """Evenly spaced blocks of 2 × 2 pixels, side by side as a smaller image."""
    step = 2 * int(np.ceil(np.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS)))
    rows, columns = (
        np.add.outer(np.arange(0, side, step), [0, 1]).ravel().clip(max=side - 1) for side in values.shape[:2]
    )
    return values[np.ix_(rows, columns)]


def find_range(images: Sequence[np.ndarray]) -> list[list[float]]:
    """Black and white for each band of these [H, W, bands]."""
    deep = [sampled_blocks(image) for image in images if image.dtype != np.uint8]
    if not deep:
        return [[0.0, 255.0] for _ in range(images[0].shape[2])]
    blocks = [
        np.stack([image[top::2, left::2] for top in (0, 1) for left in (0, 1)]).reshape(4, -1, image.shape[2])
        for image in deep
    ]
    return [_range_of_band(band.astype(float)) for band in np.moveaxis(np.concatenate(blocks, 1), 2, 0)]


def _range_of_band(blocks: np.ndarray) -> list[float]:
    """Of [4, N]. A value far from the others is a hot or a dead pixel, unless a whole block reaches it."""
    values = blocks[np.isfinite(blocks)]
    if not len(values):
        return [0.0, 1.0]
    values = _without_fill(_without_fill(values, values.min()), values.max())
    blocks = blocks[:, ((blocks >= values.min()) & (blocks <= values.max())).all(0)]
    low, high = np.percentile(values, _CORE)
    if high > low:
        values = values[np.abs(values - (low + high) / 2) <= (0.5 + _FENCE) * (high - low)]
    black = float(blocks.max(0).min(initial=values.min()))
    white = float(blocks.min(0).max(initial=values.max()))
    return [black, white if white > black else black + max(1, abs(black))]


def _without_fill(values: np.ndarray, extreme: float) -> np.ndarray:
    """A value such as −9999 stands for "no data" if it lies further from the rest than those do apart."""
    rest = values[values != extreme]
    if not len(rest):
        return values
    low, high = np.percentile(rest, _CORE)
    return rest if 0 < high - low < min(abs(extreme - low), abs(extreme - high)) else values


def check_bands(found: int, picked: Sequence[int] | None, expected: int) -> None:
    """Of a new image, for a run of `expected` bands. Grey and RGB stand in for each other."""
    if picked and 1 < found < max(picked):
        raise UnreadableImage(f"it has {found} bands, and the run uses band {max(picked)}")
    if not picked and found != expected and not {found, expected} <= {1, 3}:
        raise UnreadableImage(f"it has {found} band{'s' * (found > 1)}, and the run's images have {expected}")


def common_bands(counts: np.ndarray, name: Callable[[int], str]) -> int:
    """Of a set whose images have so many each."""
    usual = int(np.bincount(counts).argmax())
    if set(counts.tolist()) <= {1, 3}:
        return int(counts.max())
    if len(odd := np.flatnonzero(counts != usual)):
        others = some((f"{name(row)} ({counts[row]})" for row in odd.tolist()), 3)
        raise UserError(
            f"Most images have {usual} bands, but {len(odd):,} have another number: {others}. Remove those, "
            "or read all as a viewer shows them with dataset.value_range=null."
        )
    return usual


def is_given(value_range: Any) -> bool:
    """Whether it is one pair for all bands, which only a user writes."""
    return np.ndim(value_range) == 1


def range_in_digest(value_range: Any) -> str:
    """`auto` and the pairs that it stands for must give a set one fingerprint."""
    return repr(list(map(float, value_range))) if is_given(value_range) else "rasters"


def fits_bytes(values: np.ndarray, white: float) -> bool:
    """Whether these floats or deep values, from 0 to `white`, keep enough levels as bytes."""
    if values.shape[-1] not in (1, 3) or not 0 <= values.min() <= values.max() <= white:
        return False
    scaled = values * (255 / white)
    return bool(np.ptp(scaled) >= _FEW_LEVELS or np.allclose(scaled, scaled.round(), atol=1e-3))
