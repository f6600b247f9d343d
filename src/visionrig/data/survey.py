"""Facts about a set that are worth knowing before training on it."""

import hashlib

import numpy as np

from visionrig.data.decode import with_channels
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.photos import in_threads


def images_by_class(data: ImageSet, rows: np.ndarray) -> np.ndarray:
    """An image with a mask or boxes counts for each class that it shows."""
    shown = data.labels[rows]
    if data.targets is not None and data.kind != "points":
        targets = (data.targets[row] for row in rows.tolist())
        classes = [np.unique(each.labels if each.mask is None else each.mask) for each in targets]  # type: ignore[arg-type]
        shown = np.concatenate([shown[:0], *classes])
    return np.bincount(shown, minlength=len(data.classes))[: len(data.classes)]


def leaks(data: ImageSet) -> dict[str, list[tuple[int, int]]]:
    """For val and test, each row whose very pixels are also a training row's, with that row."""
    rows = [row for part in PARTS for row in data.rows(part).tolist()]

    def pixels(index: int) -> tuple[tuple[int, int], bytes]:
        image = with_channels(data.images.open(rows[index]), data.images.channels)
        return image.size, hashlib.sha256(image.tobytes()).digest()

    if len(rows) == data.counts["train"]:
        return {}
    content = dict(zip(rows, in_threads("Comparing images", pixels, len(rows)), strict=True))
    trained = {content[row]: row for row in data.rows("train").tolist()}
    return {
        part: [(row, trained[content[row]]) for row in data.rows(part).tolist() if content[row] in trained]
        for part in ("val", "test")
        if data.counts[part]
    }
