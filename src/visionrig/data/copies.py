"""Telling samples by their content, and finding those that are in two parts or under two labels."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.stores import cache
from visionrig.data.stores.checking import short_hash
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import ArrayImages, SharedImages
from visionrig.data.targets.labels import LABELS
from visionrig.system.console import log
from visionrig.system.threads import in_threads


def with_hashes(data: ImageSet) -> ImageSet:
    """A reader of photos has hashed them while it checked them. Any other set is hashed once."""
    return replace(data, hashes=pixel_hashes(data)) if data.hashes is None else data


def sample_hashes(data: ImageSet, rows: np.ndarray) -> np.ndarray:
    """Of each row's image together with its target. No other row, and no class's number, changes one."""
    pairs = zip(np.asarray(with_hashes(data).hashes)[rows].tolist(), rows.tolist(), strict=True)
    texts = (f"{image} {data.kind.essence(data, row)}" for image, row in pairs)
    return np.fromiter((short_hash(text.encode(errors="replace")) for text in texts), np.int64)


def warn_of_copies(data: ImageSet) -> None:
    for what, pairs in copies(data, np.asarray(with_hashes(data).hashes)).items():
        if len(pairs):
            twins = ", ".join(f"{data.name(row)} = {data.name(twin)}" for row, twin in pairs[:3].tolist())
            log.warning(
                f"{len(pairs):,} {what}, such as {twins}. Keep one of each; visionrig stats lists them."
            )


def copies(data: ImageSet, hashes: np.ndarray) -> dict[str, np.ndarray]:
    """By what they are, [N, 2] of a row and of one that has the same hash."""
    found = {}
    for earlier, later in combinations([part for part in PARTS if data.counts[part]], 2):
        what = f"{later} images are also {earlier.replace('train', 'training')} images"
        found[what] = _twins(data.rows(later), data.rows(earlier), hashes)
    if data.kind == LABELS:
        rows = np.concatenate([data.rows(part) for part in PARTS])
        pairs = _twins(rows, rows, hashes)
        differ = data.labels[pairs[:, 0]] != data.labels[pairs[:, 1]]
        found["images are also in another class"] = pairs[differ]
    return found


def _twins(rows: np.ndarray, others: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    known, first = np.unique(hashes[others], return_index=True)
    places = np.searchsorted(known, hashes[rows]).clip(max=len(known) - 1)
    return np.column_stack([rows, others[first[places]]])[known[places] == hashes[rows]]


def pixel_hashes(data: ImageSet) -> np.ndarray:
    """Of each row's whole image, so that a copy in another file format is found too."""
    images = data.images.images if isinstance(data.images, SharedImages) else data.images

    def hash_row(row: int) -> int:
        image = with_channels(images.open(row), images.channels)
        return short_hash(repr(image.size).encode() + image.tobytes())

    def hash_all() -> np.ndarray:
        if isinstance(images, ArrayImages):
            return np.fromiter((short_hash(image.tobytes()) for image in images.array), np.int64)
        return np.fromiter(in_threads("Comparing images", hash_row, len(images.sizes)), np.int64)

    hashes = cache.cached_value(("pixel hashes", data.digest), hash_all)
    return hashes[data.images.index] if isinstance(data.images, SharedImages) else hashes
