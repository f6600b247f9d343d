"""Large images for scoring and for `predict`: one at a time, and each as a stream of tiles."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from visionrig.augment.placement import Placement, Size
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.order import batch_spans
from visionrig.data.tiles import TileImages

_AT_ONCE, _MOST_PIXELS = 4, 1 << 21  # tiles in a batch, and their pixels in the original


@dataclass(frozen=True)
class TiledImage:
    size: Size
    store: TileImages
    loader: Loader  # of this image's tiles, whose placements are in the original's scale

    @property
    def corners(self) -> np.ndarray:
        """[tiles, 2] of each one's top and left."""
        return self.store.places[self.loader.rows, 1:]

    def batches(self) -> Iterator[Batch]:
        self.store.load(self.loader.rows[0])
        with closing(self.store), closing(self.loader.batches()) as batches:
            yield from batches


@dataclass(frozen=True)
class TiledLoader(Loader):
    """Its batches have `tiled` in place of any pixels."""

    store: TileImages = field(kw_only=True)
    tiles: Loader = field(kw_only=True)  # of all the rows' tiles

    def _batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        for chunk in self._chunks(start, stop):
            images = list(map(self._tiled, chunk.rows.tolist()))
            yield Batch(
                torch.zeros(len(images), self.channels, 0, 0, device=self.device),
                self.data.kind.collate(self.data, chunk.rows),
                chunk.rows,
                chunk.totals[0],
                self.pipeline.normalize,
                placements=[Placement(image.size, (0, 0), np.zeros(4)) for image in images],
                tiled=images,
            )

    def _tiled(self, row: int) -> TiledImage:
        rows = np.flatnonzero(self.store.places[:, 0] == row)
        spans = batch_spans(len(rows), max(1, min(_AT_ONCE, _MOST_PIXELS // math.prod(self.store.tile))))
        size = tuple(self.data.images.sizes[row].tolist())
        return TiledImage(size, self.store, replace(self.tiles, rows=rows, spans=spans))
