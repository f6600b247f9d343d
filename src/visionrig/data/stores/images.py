"""Where a set's pixels lie: in one array, in files, or packed one after another in a cache."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.augment.shrink import Pixels, to_picture
from visionrig.augment.tensors import to_device
from visionrig.data.stores.decode import UnreadableImage, decode, viewable, with_channels
from visionrig.data.stores.depth import as_bytes
from visionrig.data.stores.encoded import Files
from visionrig.data.stores.jpeg import top_rows
from visionrig.errors import UserError
from visionrig.ranges import ValueRange

_RESIDENT_SHARE = 0.25  # of a GPU's free memory


class Images(Protocol):
    @property
    def sizes(self) -> np.ndarray:
        """[N, 2] of (height, width)."""

    @property
    def channels(self) -> int:
        """1 if every image is grey, else 3."""

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        """One image, grey or RGB; up to `shrink` times smaller, where that saves work."""


@dataclass(frozen=True)
class ArrayImages:
    array: np.ndarray  # uint8 [N, H, W, C], usually a mapped file that processes share
    _copies: dict[torch.device, Tensor] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        """A worker has no use for the copies on a GPU."""
        return ArrayImages, (self.array,)

    @property
    def sizes(self) -> np.ndarray:
        return np.broadcast_to(self.array.shape[1:3], (len(self.array), 2))

    @property
    def channels(self) -> int:
        return self.array.shape[3]

    def near(self, device: torch.device) -> Tensor:
        """The array for reading only: copied once to a GPU where it fits, and else where it lies."""
        if device not in self._copies:
            with warnings.catch_warnings(action="ignore"):
                tensor = torch.from_numpy(self.array)
            if device.type != "cuda" or tensor.nbytes > _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                return tensor
            self._copies[device] = to_device(tensor, device)
        return self._copies[device]

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return to_picture(self.array[row])


@dataclass(frozen=True)
class FileImages:
    files: Files
    sizes: np.ndarray
    channels: int
    identity: str = ""  # names the set in the cache, and stays the same when its files change
    digest: str = ""  # of the images alone, without their targets
    value_range: ValueRange | None = None

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        with self._reading(row):
            return decode(self.files.read(row), shrink, self.value_range)[0]

    def open_top(self, row: int, rows: int) -> Pixels:
        """At least the first `rows` rows of an image, in colour."""
        with self._reading(row):
            pixels = top_rows(data := self.files.read(row), rows)
            return with_channels(decode(data, 1, self.value_range)[0], 3) if pixels is None else pixels

    @contextmanager
    def _reading(self, row: int) -> Iterator[None]:
        try:
            yield
        except (UnreadableImage, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"{self.files.paths[row]} has become unreadable: {reason}") from None


@dataclass(frozen=True)
class SharedImages:
    """Several rows to an image, as when each is a question about it."""

    images: Images
    index: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.images.sizes[self.index]

    @property
    def channels(self) -> int:
        return self.images.channels

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return self.images.open(self.index[row], shrink)


@dataclass(frozen=True)
class OneImage:
    """A decoded image that is to be predicted."""

    picture: Image.Image

    @property
    def sizes(self) -> np.ndarray:
        return np.array([self.picture.size[::-1]])

    @property
    def channels(self) -> int:
        return len(self.picture.mode)

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return self.picture


class PackedImages:
    """Decoded images of different sizes, end to end in one array of bytes."""

    def __init__(self, pixels: np.ndarray, sizes: np.ndarray, channels: int) -> None:
        self.pixels, self.sizes, self.channels = pixels, sizes, channels
        self.starts = np.concatenate([[0], np.cumsum(sizes.prod(axis=1) * channels)])

    def view(self, row: int) -> np.ndarray:
        return self.pixels[self.starts[row] : self.starts[row + 1]].reshape(*self.sizes[row], -1)

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return to_picture(self.view(row))


def pixels_of(images: Images, row: int, channels: int, shrink: float = 1, rows: int = 0) -> Pixels:
    """One image with these channels; without a copy, where it lies decoded.

    If only its first `rows` rows are needed, the others may be left out.
    """
    if isinstance(images, FileImages) and rows and channels == 3:
        return images.open_top(row, rows)
    if isinstance(images, PackedImages) and images.channels == channels:
        return images.view(row)
    return with_channels(images.open(row, shrink), channels)


def as_picture(image: Any, value_range: ValueRange | None = None) -> Image.Image:
    """An image that a program hands over, as grey or RGB."""
    if isinstance(image, Image.Image):
        return viewable(image, value_range)
    if isinstance(image, Tensor):
        image = image.float() if image.dtype in (torch.float16, torch.bfloat16) else image
        image = (image.permute(1, 2, 0) if image.ndim == 3 else image).numpy(force=True)
    pixels = np.atleast_3d(np.asarray(image))
    if value_range and pixels.dtype != np.uint8:
        pixels = as_bytes(pixels, value_range)
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,), (4,)):
        raise UserError(
            f"Cannot use an image of {pixels.dtype} {pixels.shape}. Images must be PIL images, [H, W, C] "
            "arrays or [C, H, W] tensors, of bytes or from 0 to 1, and not normalised."
        )
    return viewable(to_picture(pixels))


def convert_channels(images: Tensor, channels: int) -> Tensor:
    """uint8 [N, H, W, C] between grey and RGB, with the very bytes that Pillow gives."""
    if images.shape[3] == channels:
        return images
    if channels == 3:
        return torch.cat([images] * 3, dim=3)
    red, green, blue = images.int().split(1, dim=3)
    return ((red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16).to(torch.uint8)
