"""The tiles that training learns from. They are cut once, at the model's scale, and kept in the cache."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment.moving import drop_cut_off, for_each
from visionrig.augment.pipeline import as_array
from visionrig.augment.placement import Size
from visionrig.augment.resize import to_picture
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores import cache
from visionrig.data.stores.images import Images, Members, pixels_of
from visionrig.data.stores.rasters import RasterImages
from visionrig.data.targets.kind import LazyColumn
from visionrig.data.targets.spatial import Annotation
from visionrig.data.tiles import TileImages
from visionrig.randomness import Draws
from visionrig.system.console import progress_bar

_EMPTY = 0.25  # tiles without any object, for each that has one
_PIXELS = "pixels"


@dataclass(frozen=True)
class _CutTiles:
    records: Members
    sizes: np.ndarray
    channels: int
    template: Annotation  # with all that the tiles' targets share

    def values(self, row: int) -> np.ndarray:
        return np.load(io.BytesIO(self.records.read(row)))[_PIXELS]

    def open(self, row: int, shrink: float = 1) -> Any:
        return to_picture(self.values(row))

    def target(self, row: int) -> Annotation:
        record = np.load(io.BytesIO(self.records.read(row)))
        return replace(self.template, **{name: record[name] for name in record if name != _PIXELS})  # type: ignore[type-var]


def cut_training_tiles(data: ImageSet, tile: Size, size: Size, interpolation: str) -> ImageSet:
    """A set of tiles of this `size`, each of which shows so large a `tile` of a training image."""
    rows = np.unique(data.rows("train") if data.counts["train"] else data.scored_rows[:1])
    value_range = getattr(data.images, "value_range", None)
    digest = digest_of(data.fingerprint, repr([tile, size, interpolation, value_range]))

    def build(folder: Path) -> None:
        places = []
        with (folder / "tiles").open("wb") as file, progress_bar("Cutting tiles", len(rows)) as advance:
            for row in rows.tolist():
                for arrays in _cut(data, row, tile, size, InterpolationMode(interpolation)):
                    np.savez(record := io.BytesIO(), **arrays)
                    places.append((row, file.tell(), file.write(record.getvalue())))
                advance(1)
        np.save(folder / "places.npy", places)

    folder = cache.cached(("tiles", digest), "", build)
    places = cache.load(folder / "places.npy")
    names = list(map(data.name, places[:, 0].tolist()))
    records = Members(names, [str(folder / "tiles")], places * [0, 1, 1])
    first = data.targets[rows[0]]
    sized = {"size": size} if hasattr(first, "size") else {}
    template = replace(first, **dict.fromkeys(first.arrays), **sized)
    tiles = _CutTiles(records, np.broadcast_to(size, (len(places), 2)), data.images.channels, template)
    images: Images = tiles
    if data.has_rasters:  # `as_array` has scaled their values already.
        images = RasterImages(
            tiles.values, tiles.sizes, tiles.channels, value_range=[0, 255], is_normalized=data.is_normalized
        )
    every = np.arange(len(places))
    targets = LazyColumn(tiles.target, every)
    return ImageSet(
        images, every * 0, data.classes, {"train": every}, digest, names, kind=data.kind, targets=targets
    )


def _cut(
    data: ImageSet, row: int, tile: Size, size: Size, mode: InterpolationMode
) -> Iterator[dict[str, Any]]:
    """Each tile that shows something, and a few of those that do not."""
    tiles = TileImages.of(data.images, tile, np.array([row]))
    target = data.targets[row]
    moving = target.to_tv_tensors(tuple(data.images.sizes[row].tolist()))

    def target_in(number: int) -> Annotation:
        cut = for_each(v2.functional.crop, moving, *tiles.places[number, 1:].tolist(), *tile)
        resized = for_each(v2.functional.resize, drop_cut_off(moving, cut, tile), list(size))
        return target.from_tv_tensors(resized, size)

    is_kept = np.array([not target_in(number).is_empty for number in range(len(tiles.places))])
    order = Draws.of("empty tiles", row).permutation(len(is_kept))
    is_kept[order[~is_kept[order]][: max(1, round(_EMPTY * is_kept.sum()))]] = True
    for number in np.flatnonzero(is_kept).tolist():
        image = v2.functional.resize(pixels_of(tiles.store, number, tiles.channels), list(size), mode)
        yield {_PIXELS: as_array(image), **target_in(number).arrays}
    tiles.close()
