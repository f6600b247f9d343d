"""A large image as overlapping tiles of one size."""

import threading
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.stores.decode import LARGE
from visionrig.data.stores.images import Images
from visionrig.data.stores.rasters import RasterImages
from visionrig.system.processes import release_freed_memory

OVERLAP = 0.2  # of a tile's side, at least
_opening = threading.Lock()


def tile_corners(size: Size, tile: Size) -> np.ndarray:
    """[tiles, 2] of each one's top and left, row by row. A tile leaves only a smaller image."""
    starts = []
    for side, length in zip(size, tile, strict=True):
        room = max(0, side - length)
        starts.append(np.rint(np.linspace(0, room, 1 + int(np.ceil(room / (length * (1 - OVERLAP)))))))
    return np.array(list(product(*starts)), np.int64)


@dataclass(frozen=True)
class TileImages:
    """A store with a row for each tile. It keeps the last image that it has opened, so read it in order."""

    images: Images
    tile: Size  # in the originals' pixels
    places: np.ndarray  # [N, 3] of the image's row, and the tile's top and left
    _last: dict[int, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, images: Images, tile: Size, rows: np.ndarray) -> "TileImages":
        """The tiles of these rows, in their order."""
        corners = (tile_corners(tuple(images.sizes[row].tolist()), tile) for row in rows)
        places = [np.insert(own, 0, row, axis=1) for row, own in zip(rows, corners, strict=True)]
        return cls(images, tile, np.concatenate(places))

    @property
    def sizes(self) -> np.ndarray:
        return np.broadcast_to(self.tile, (len(self.places), 2))

    @property
    def channels(self) -> int:
        return self.images.channels

    @property
    def store(self) -> Images:
        """Itself or, if the images are rasters, a store that scales its values as theirs does."""
        if isinstance(self.images, RasterImages):
            return replace(self.images, read=self._values, sizes=self.sizes)
        return self

    def load(self, row: int) -> None:
        """Open a tile's image in this thread. What other threads free would not serve it."""
        self._whole(row)

    def open(self, row: int, shrink: float = 1) -> Any:
        image, top, left = self._whole(row)
        return image.crop((left, top, left + self.tile[1], top + self.tile[0]))

    def _values(self, row: int) -> np.ndarray:
        image, top, left = self._whole(row)
        values = image[top : top + self.tile[0], left : left + self.tile[1]]
        below, right = np.subtract(self.tile, values.shape[:2])
        return np.pad(values, [(0, below), (0, right), (0, 0)])

    def _whole(self, row: int) -> tuple[Any, int, int]:
        owner, top, left = self.places[row].tolist()
        with _opening:
            if owner not in self._last:
                self.close()
                self._last[owner] = getattr(self.images, "read", self.images.open)(owner)
            return self._last[owner], top, left

    def close(self) -> None:
        was_large = any(self.images.sizes[row].prod() > LARGE for row in self._last)
        self._last.clear()
        if was_large:
            release_freed_memory()
