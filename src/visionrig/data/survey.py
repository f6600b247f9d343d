"""Facts about a set that are worth knowing before training on it."""

import hashlib

from visionrig.data.decode import with_channels
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.photos import in_threads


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
