"""The mean and standard deviation of a set's pixels."""

import numpy as np

from visionrig.augment.resize import to_picture
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores.cache import cached_value
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import ArrayImages, Images
from visionrig.data.stores.rasters import RasterImages
from visionrig.randomness import Draws
from visionrig.system.threads import in_threads

PHOTO_SAMPLE = 2000
_BLOCK = 256


def measure(data: ImageSet, channels: int, *, sample: bool = False) -> tuple[list[float], list[float]]:
    """Each channel's mean and std over the training images, from 0 to 1. Photos can be sampled."""
    rows = data.measured_rows
    if sample and not data.in_memory:
        rows = np.sort(rows[Draws.of("statistics").permutation(len(rows))[:PHOTO_SAMPLE]])
    if isinstance(images := data.images, RasterImages):
        identity = "moments", data.digest, repr(images.value_range), digest_of(rows), channels
        mean, square = np.array(cached_value(identity, lambda: _moments(images, rows, channels).tolist()))
        return mean.round(6).tolist(), np.sqrt((square - mean**2).clip(min=0)).round(6).tolist()
    key = "histogram", data.digest, digest_of(rows), channels
    counts = np.array(cached_value(key, lambda: _histogram(data.images, rows, channels).tolist()))
    shares = counts / counts.sum(axis=1, keepdims=True)
    values = np.arange(256) / 255
    mean = shares @ values
    std = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(axis=1))
    return mean.round(6).tolist(), std.round(6).tolist()


def _moments(images: RasterImages, rows: np.ndarray, channels: int) -> np.ndarray:
    """[2, C] of the values' means and those of their squares."""

    def add_up(index: int) -> np.ndarray:
        planes = images.planes(rows[index], channels).numpy()
        return np.array([planes.sum((1, 2), float), np.square(planes).sum((1, 2), float)])

    return sum(in_threads("Measuring pixels", add_up, len(rows))) / images.sizes[rows].prod(1).sum()


def _histogram(images: Images, rows: np.ndarray, channels: int) -> np.ndarray:
    """[C, 256] counts. Whole numbers make the result exact, in any order and on any machine."""
    block = _BLOCK if isinstance(images, ArrayImages) else 1

    def count(index: int) -> np.ndarray:
        if isinstance(images, ArrayImages):
            picture = to_picture(np.concatenate(images.array[rows[index * block : (index + 1) * block]]))
        else:
            picture = images.open(rows[index])
        return np.reshape(with_channels(picture, channels).histogram(), (channels, 256))

    return sum(in_threads("Measuring pixels", count, -(-len(rows) // block)), np.zeros((channels, 256), int))
