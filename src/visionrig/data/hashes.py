"""Telling samples by their content."""

from dataclasses import replace

import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.data.stores import cache
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import ArrayImages, SharedImages
from visionrig.data.stores.rasters import RasterImages
from visionrig.data.stores.sketches import as_sketches, sketch_of, sketches_of
from visionrig.system.storage import short_hash
from visionrig.system.threads import in_threads


def with_hashes(data: ImageSet) -> ImageSet:
    """A reader of photos has hashed and sketched them while it checked them. Any other set is read once."""
    if data.hashes is not None:
        return data
    images = data.images.images if isinstance(data.images, SharedImages) else data.images

    def inspect(row: int) -> tuple[int, bytes]:
        if isinstance(images, RasterImages):
            return short_hash(images.read(row).tobytes()), sketch_of(images.open(row))
        image = with_channels(images.open(row), images.channels)
        return short_hash(repr(image.size).encode() + image.tobytes()), sketch_of(image)

    def inspect_all() -> tuple[np.ndarray, np.ndarray]:
        if isinstance(images, ArrayImages):
            hashes = (short_hash(image.tobytes()) for image in images.array)
            return np.fromiter(hashes, np.int64), sketches_of(images.array)
        found = list(in_threads("Reading images", inspect, len(images.sizes)))
        return np.array([own for own, _ in found]), as_sketches(b"".join(sketch for _, sketch in found))

    hashes, sketches = cache.cached_value(("hashes and sketches", data.digest), inspect_all)
    hashes = hashes[data.images.index] if isinstance(data.images, SharedImages) else hashes
    return replace(data, hashes=hashes, sketches=sketches)


def image_hashes(data: ImageSet) -> np.ndarray:
    return np.asarray(with_hashes(data).hashes)


def image_sketches(data: ImageSet) -> np.ndarray:
    sketches = np.asarray(with_hashes(data).sketches)
    return sketches[data.images.index] if isinstance(data.images, SharedImages) else sketches


def sample_hashes(data: ImageSet, rows: np.ndarray) -> np.ndarray:
    """Of each row's image together with its target. No other row, and no class's number, changes one."""
    pairs = zip(image_hashes(data)[rows].tolist(), rows.tolist(), strict=True)
    texts = (f"{image} {data.kind.essence(data, row)}" for image, row in pairs)
    return np.fromiter((short_hash(text.encode(errors="replace")) for text in texts), np.int64)
