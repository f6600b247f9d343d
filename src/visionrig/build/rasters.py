"""`dataset.bands` and `dataset.value_range`: which of a raster's values the model sees, and on what scale."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from visionrig.config.groups import DatasetConfig
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores.cache import cached_value
from visionrig.data.stores.images import Images, values_of
from visionrig.data.stores.rasters import RasterImages, find_range, is_given, sampled_blocks
from visionrig.errors import UserError
from visionrig.randomness import Draws
from visionrig.system.console import log
from visionrig.system.threads import in_threads

_MEASURED = 200  # images
_MOST_SAMPLED = 1 << 26  # values
_MOST_CLIPPED = 0.25  # of a range's span, at either end


def with_bands(data: ImageSet, dataset: DatasetConfig) -> ImageSet:
    images = data.images
    if not isinstance(images, RasterImages) and is_given(dataset.value_range):
        raise UserError(f"dataset.value_range has no effect: {dataset.reader.target} does not take it.")
    if not dataset.bands:
        return data
    if not isinstance(images, RasterImages):
        images = RasterImages(partial(_values, images), images.sizes, images.channels)
    if max(dataset.bands) > images.stored_bands:
        raise UserError(
            f"dataset.bands names band {max(dataset.bands)}, and the images have {images.stored_bands}."
        )
    picked = replace(images, bands=list(dataset.bands), value_range=None)
    return replace(data, images=picked, digest=digest_of(data.digest, repr(picked.bands)))


def _values(images: Images, row: int) -> np.ndarray:
    return values_of(images.open(row))


def with_range(data: ImageSet, value_range: Any) -> ImageSet:
    """A range that is not given comes from the training images, or else from those that are only scored."""
    images = data.images
    if not isinstance(images, RasterImages):
        return data
    if value_range == "auto" and images.value_range:  # The dataset's own transform has told it.
        return data
    if value_range in (None, "auto"):
        value_range = _measure_range(data, images)
    few = range(0, len(images.sizes), 1 + len(images.sizes) // _MEASURED)
    if is_given(value_range) and all(images.read(row).dtype == np.uint8 for row in few):
        log.warning("dataset.value_range has no effect: no image has more than 8 bits a value.")
    if np.ndim(value_range) == 2 and len(value_range) != images.channels:
        raise UserError(
            f"dataset.value_range is for {len(value_range)} bands, and the images have {images.channels}."
        )
    return replace(data, images=replace(images, value_range=value_range))


def _measure_range(data: ImageSet, images: RasterImages) -> list[list[float]]:
    rows = data.rows("train") if data.counts["train"] else data.scored_rows
    count = max(8, min(_MEASURED, _MOST_SAMPLED // (images.channels << 16)))
    rows = np.sort(rows[Draws.of("range").permutation(len(rows))[:count]])

    def measure() -> list[list[float]]:
        samples = in_threads("Measuring values", lambda n: sampled_blocks(images.values(rows[n])), len(rows))
        return find_range(list(samples))

    return cached_value(("value range", data.digest, digest_of(rows)), measure)


def with_earlier_range(data: ImageSet, value_range: Any, *, always: bool) -> ImageSet:
    """The range that the starting weights know, unless much of these images' own would be clipped."""
    images = data.images
    fits_bands = np.size(value_range) in (2, 2 * images.channels)
    if not isinstance(images, RasterImages) or images.is_normalized or not fits_bands:
        return data
    pairs = np.broadcast_to(np.reshape(value_range, (-1, 2)), (images.channels, 2))
    beyond = (images.value_range - pairs) * [-1, 1] / np.diff(pairs)
    is_kept = always or beyond.max() <= _MOST_CLIPPED
    return replace(data, images=replace(images, value_range=pairs.tolist())) if is_kept else data
