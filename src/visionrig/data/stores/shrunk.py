"""`loader.cache`: photos that are shrunk once, and then kept either decoded or as small JPEGs."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores import cache
from visionrig.data.stores.decoded import decoded_pixels, open_at
from visionrig.data.stores.encoded import InMemory, Members
from visionrig.data.stores.images import FileImages, Images, OneImage, PackedImages
from visionrig.ranges import CacheFormat
from visionrig.system.threads import in_threads

_QUALITY = 90
_LENGTH_BYTES = 4  # Each JPEG follows its length, by which an interrupted build finds its place again.


def with_short_side(data: ImageSet, side: int, cache_format: CacheFormat = "raw") -> ImageSet:
    """The same photos, from the cache. Those with a longer short side are shrunk to `side`."""
    sizes, digest = _cached_sizes(data.images.sizes, side), digest_of(data.digest, str(side))
    identity = state = data.digest
    if isinstance(data.images, FileImages):
        identity, state = data.images.identity, data.images.digest
    if cache_format == "jpeg":
        images = _jpeg_images(("jpegs", identity, side), state, data.images, sizes)
        return replace(data, images=images, digest=digest_of(digest, cache_format))
    pixels = decoded_pixels(("photos", identity, side), state, data.images, sizes)
    return replace(data, images=PackedImages(pixels, sizes, data.images.channels), digest=digest)


def as_if_cached(image: Images, side: int, cache_format: CacheFormat) -> Images:
    """One new image, with the pixels that it would have come out of the cache with."""
    sizes = _cached_sizes(image.sizes, side)
    shrunk = open_at(image, 0, sizes[0])
    if cache_format == "jpeg":
        return FileImages(InMemory(["The image"], [_as_jpeg(shrunk)]), sizes, image.channels)
    return OneImage(shrunk)


def _cached_sizes(sizes: np.ndarray, side: int) -> np.ndarray:
    return np.rint(sizes * np.minimum(1, side / sizes.min(axis=1, keepdims=True))).astype(np.int64)


def _as_jpeg(image: Image.Image) -> bytes:
    image.info = {}  # Pillow would carry the original's comment over.
    image.save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY)
    return encoded.getvalue()


def _jpeg_images(identity: object, state: str, images: Images, sizes: np.ndarray) -> FileImages:
    """All images at the given sizes, end to end in one file."""

    def record(row: int) -> bytes:
        encoded = _as_jpeg(open_at(images, row, sizes[row]))
        return len(encoded).to_bytes(_LENGTH_BYTES) + encoded

    def build(folder: Path) -> None:
        (path := folder / "photos").touch()
        with path.open("rb+") as file:
            done = len(list(_places(file)))
            file.writelines(in_threads("Shrinking images", record, len(sizes), done))
            np.save(folder / "places.npy", list(_places(file)))

    folder = cache.cached(identity, state, build, resumes=True)
    names = [f"The cache in {folder}"] * len(sizes)
    files = Members(names, [str(folder / "photos")], cache.load(folder / "places.npy"))
    return FileImages(files, sizes, images.channels)


def _places(file: BinaryIO) -> Iterator[tuple[int, int, int]]:
    """Those of the whole JPEGs, as `Members` takes them. The file is left at the end of the last one."""
    size, end = file.seek(0, io.SEEK_END), file.seek(0)
    while (start := end + _LENGTH_BYTES) + (length := int.from_bytes(file.read(_LENGTH_BYTES))) <= size:
        yield 0, start, length
        end = file.seek(start + length)
    file.seek(end)
