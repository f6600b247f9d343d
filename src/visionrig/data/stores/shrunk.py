"""Images that are decoded once, shrunk if `loader.cache` asks, and kept as pixels or as small JPEGs."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores import cache
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import FileImages, Images, InMemory, Members, OneImage, PackedImages
from visionrig.ranges import CacheFormat

_QUALITY = 90


def with_short_side(data: ImageSet, side: int, cache_format: CacheFormat = "raw") -> ImageSet:
    """The same photos, from the cache. Those with a longer short side are shrunk to `side`."""
    sizes = _cached_sizes(data.images.sizes, side)
    digest = digest_of(data.digest, str(side))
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
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=_QUALITY)
    return encoded.getvalue()


def _jpeg_images(identity: object, state: str, images: Images, sizes: np.ndarray) -> FileImages:
    """All images at the given sizes, end to end in one file."""

    def encode(row: int) -> bytes:
        return _as_jpeg(open_at(images, row, sizes[row]))

    def build(folder: Path) -> None:
        places = cache.append_sized_records(folder / "photos", "Shrinking images", encode, len(sizes))
        np.save(folder / "places.npy", np.insert(places, 0, 0, axis=1))  # All lie in shard 0.

    folder = cache.cached(identity, state, build, resumes=True)
    names = [f"The cache in {folder}"] * len(sizes)
    files = Members(names, [str(folder / "photos")], cache.load(folder / "places.npy"))
    return FileImages(files, sizes, images.channels)


def open_at(images: Images, row: int, size: np.ndarray) -> Image.Image:
    """An image as the cache keeps it."""
    height, width = size.tolist()
    image = with_channels(images.open(row, images.sizes[row, 0] / height / 2), images.channels)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def decoded_pixels(identity: object, state: str, images: Images, sizes: np.ndarray) -> np.ndarray:
    """The bytes of all images at the given sizes, one after another."""

    def pixels(row: int) -> bytes:
        return open_at(images, row, sizes[row]).tobytes()

    def build(folder: Path) -> None:
        path = folder / "pixels.npy"
        bounds = np.append(0, np.cumsum(sizes.prod(1) * images.channels))
        path.touch()
        with path.open("rb+") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (int(bounds[-1]),)}
            np.lib.format.write_array_header_1_0(file, header)
            bounds += file.tell()
        cache.append_records(path, bounds, "Decoding images", pixels, len(sizes))

    return cache.load(cache.cached(identity, state, build, resumes=True) / "pixels.npy")
