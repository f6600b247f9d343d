"""Where a set's pixels lie: in one array, in files, inside shards, or packed one after another in a cache."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.augment.resize import Pixels, to_picture
from visionrig.augment.tensors import to_device
from visionrig.data.stores.decode import decode, raster_in, top_rows, viewable, with_channels
from visionrig.data.stores.rasters import RasterImages
from visionrig.errors import FileChanged, UnreadableImage, UserError
from visionrig.system.storage import changed_at, short_hash

_RESIDENT_SHARE = 0.25  # of a GPU's free memory
_reading_group = threading.Lock()


@dataclass(frozen=True)
class Files:
    paths: Sequence[str]

    @property
    def on_disk(self) -> Sequence[str]:
        """The files whose change would change an image."""
        return self.paths

    @property
    def identity(self) -> str:
        """What tells these images from others that lie in the same place."""
        return self.paths[0]

    def read(self, row: int) -> bytes:
        with open(self.paths[row], "rb") as file:  # noqa: PTH123 (a Path for each of a million photos is slow)
            return file.read()

    def holder(self, row: int) -> str:
        """The file on the disk that has this image."""
        return self.paths[row]

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, paths=[self.paths[row] for row in rows.tolist()])


@dataclass(frozen=True)
class InMemory(Files):
    contents: Sequence[bytes]

    def read(self, row: int) -> bytes:
        return self.contents[row]


@dataclass(frozen=True)
class Members(Files):
    """Images that are read from their shards in place. Their `paths` only name them."""

    shards: Sequence[str]
    places: np.ndarray  # [N, 3] of the shard's number, the first byte and the length

    @property
    def on_disk(self) -> Sequence[str]:
        return self.shards

    def read(self, row: int) -> bytes:
        shard, start, length = self.places[row].tolist()
        with Path(self.shards[shard]).open("rb") as file:
            file.seek(start)
            return file.read(length)

    def holder(self, row: int) -> str:
        return self.shards[self.places[row, 0]]

    def only(self, rows: np.ndarray) -> Self:
        return replace(super().only(rows), places=self.places[rows])


@dataclass(frozen=True)
class ParquetMembers(Members):
    """An image that its shard has compressed has the place (shard, −1 − its row group, its row in that)."""

    column: str

    @property
    def identity(self) -> str:
        return f"{self.paths[0]} {self.column}"

    def read(self, row: int) -> bytes:
        shard, start, within = self.places[row].tolist()
        if start >= 0:
            return super().read(row)
        file = self.shards[shard]
        with _reading_group:
            images = _row_group(file, Path(file).stat().st_mtime_ns, self.column, -1 - start)
        return images[within].as_py()


def embedded_images(shard: Any, column: str, group: int) -> Any:
    """The bytes of one row group's images, as an Arrow array."""
    images = shard.read_row_group(group, [column], use_threads=False).column(0)
    return images.flatten()[images.type.get_field_index("bytes")] if images.type.num_fields else images


@lru_cache(maxsize=2)
def _row_group(file: str, modified: int, column: str, group: int) -> Any:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file, pre_buffer=False) as shard:
        return embedded_images(shard, column, group)


class Images(Protocol):
    @property
    def sizes(self) -> np.ndarray:
        """[N, 2] of (height, width)."""

    @property
    def channels(self) -> int:
        """1 if every image is grey, 3 if any has colour, or else the number of bands."""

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
    hashes: np.ndarray | None = None  # of the files as they were checked
    as_of: int = 0  # A file that has been written since then is compared with its hash.

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        with self._reading(row):
            return decode(self._read(row), shrink)[0]

    def values(self, row: int) -> np.ndarray:
        with self._reading(row):
            return values_in(self._read(row))

    def open_top(self, row: int, rows: int) -> Pixels:
        """At least the first `rows` rows of an image, in colour."""
        with self._reading(row):
            data = self._read(row)
            pixels = top_rows(data, rows)
            return with_channels(decode(data)[0], 3) if pixels is None else pixels

    def _read(self, row: int) -> bytes:
        data = self.files.read(row)
        if self.hashes is not None:
            is_newer = changed_at(os.stat(self.files.holder(row))) > self.as_of  # noqa: PTH116 (a Path is slow)
            if is_newer and short_hash(data) != self.hashes[row]:
                raise FileChanged(self.files.paths[row])
        return data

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
        self.pixels = pixels
        self.sizes = sizes
        self.channels = channels
        self.starts = np.concatenate([[0], np.cumsum(sizes.prod(axis=1) * channels)])

    def view(self, row: int) -> np.ndarray:
        return self.pixels[self.starts[row] : self.starts[row + 1]].reshape(*self.sizes[row], -1)

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return to_picture(self.view(row))


def pixels_of(images: Images, row: int, channels: int, shrink: float = 1, rows: int = 0) -> Any:
    """One image with these channels; without a copy, where it lies decoded.

    If only its first `rows` rows are needed, the others may be left out.
    """
    if isinstance(images, RasterImages):
        return images.planes(row, channels)
    if isinstance(images, FileImages) and rows and channels == 3:
        return images.open_top(row, rows)
    if isinstance(images, PackedImages) and images.channels == channels:
        return images.view(row)
    return with_channels(images.open(row, shrink), channels)


def values_in(data: bytes) -> np.ndarray:
    """A file's [H, W, bands], whether it is a raster or a picture."""
    stored = raster_in(data)
    return stored.values if stored else np.atleast_3d(np.asarray(decode(data)[0]))


def values_of(image: Any) -> np.ndarray:
    """[H, W, bands] of an image that a program hands over."""
    if isinstance(image, Image.Image):
        image = image if image.mode.startswith(("I", "F")) else viewable(image)
    elif isinstance(image, Tensor):
        image = image.float() if image.dtype in (torch.float16, torch.bfloat16) else image
        image = (image.permute(1, 2, 0) if image.ndim == 3 else image).numpy(force=True)
    values = np.asarray(image)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif" or not values.size:
        raise UserError(
            f"Cannot use an image of {values.dtype} {values.shape}. Images must be PIL images, [H, W, C] "
            "arrays or [C, H, W] tensors."
        )
    return np.atleast_3d(values)


def as_picture(image: Any) -> Image.Image:
    """An image that a program hands over, as grey or RGB."""
    if isinstance(image, Image.Image):
        return viewable(image)
    pixels = values_of(image)
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3, 4):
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
