"""`dataset.bands` and `dataset.value_range`: which of a raster's values the model sees, and on what scale."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from visionrig.config.groups import DatasetConfig
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores.cache import cached_value
from visionrig.data.stores.images import Images, values_of
from visionrig.data.stores.rasters import RasterImages, find_range, sampled
from visionrig.errors import UserError
from visionrig.randomness import Draws
from visionrig.system.threads import in_threads

_MEASURED = 200  # images
_MOST_SAMPLED = 1 << 26  # values


def with_bands(data: ImageSet, dataset: DatasetConfig) -> ImageSet:
    images = data.images
    if not isinstance(images, RasterImages):
        if np.ndim(dataset.value_range or 0) == 1:
            raise UserError(f"dataset.value_range has no effect: {dataset.reader.target} does not take it.")
        if not dataset.bands:
            return data
        images = RasterImages(partial(_values, images), images.sizes, images.channels)
    if not dataset.bands:
        return data
    if max(dataset.bands) > images.stored_bands:
        raise UserError(
            f"dataset.bands names band {max(dataset.bands)}, and the images have {images.stored_bands}."
        )
    picked = replace(images, bands=list(dataset.bands))
    return replace(data, images=picked, digest=digest_of(data.digest, repr(picked.bands)))


def _values(images: Images, row: int) -> np.ndarray:
    return values_of(images.open(row))


def with_range(data: ImageSet, value_range: Any) -> ImageSet:
    """A range that is not given comes from the training images, or else from those that are only scored."""
    images = data.images
    if not isinstance(images, RasterImages):
        return data
    if value_range in (None, "auto"):
        rows = data.rows("train") if data.counts["train"] else data.scored_rows
        count = max(8, min(_MEASURED, _MOST_SAMPLED // (images.channels << 16)))
        rows = np.sort(rows[Draws.of("range").permutation(len(rows))[:count]])

        def measure() -> list[list[float]]:
            return find_range(
                list(in_threads("Measuring values", lambda n: sampled(images.values(rows[n])), len(rows)))
            )

        value_range = cached_value(("range", data.digest, digest_of(rows)), measure)
    if np.ndim(value_range) == 2 and len(value_range) != images.channels:
        raise UserError(
            f"dataset.value_range is for {len(value_range)} bands, and the images have {images.channels}."
        )
    return replace(data, images=replace(images, value_range=value_range))
