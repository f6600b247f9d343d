"""Any map-style dataset of (image, label) pairs: one of torchvision's, or the user's own."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from visionrig.data.files import files_below
from visionrig.data.imageset import PARTS, ImageSet, consecutive, digest_of
from visionrig.data.readers.image_files import SMALL_SIDE
from visionrig.data.stores import cache
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import ArrayImages, as_picture, values_of
from visionrig.data.stores.rasters import RasterImages, common_bands, fits_bytes, range_in_digest
from visionrig.data.stores.values import is_transparency
from visionrig.data.targets.labels import class_names, class_numbers, distinct_names, label_text
from visionrig.errors import UserError, some
from visionrig.ranges import ValueRange
from visionrig.system.console import progress_bar

Arguments = dict[str, Any] | None
Item = tuple[Any, int]  # a dataset, and an index into it

_SPOT_CHECKS = 16


def dataset(
    source: Callable[..., Any],
    root: str,
    download: bool = True,
    train: Arguments = None,
    val: Arguments = None,
    test: Arguments = None,
    value_range: ValueRange | None = None,
) -> ImageSet:
    """Call `source` for each part, with that part's arguments: by default `train=` or `split=`."""
    accepted = inspect.signature(source).parameters
    shared = {key: value for key, value in {"root": root, "download": download}.items() if key in accepted}
    if train is None and "train" in accepted:
        train, test = {"train": True}, test or {"train": False}
    elif train is None and "split" in accepted:
        train, test = {"split": "train"}, test or {"split": "test"}
    asked = {"train": train or {}, "val": val, "test": test}
    parts = {}
    for part, arguments in asked.items():
        if arguments is not None:
            try:
                parts[part] = source(**{**shared, **arguments})
            except (TypeError, ValueError, RuntimeError, OSError) as error:
                raise UserError(
                    f"dataset.source cannot make the {part} part from {arguments}: {error}\n"
                    f"Check dataset.root, or give this part's arguments as dataset.{part}='{{key: value}}'."
                ) from error
    # Only a source that reads from the root can be cached, as there is no telling when any other has changed.
    scanner = partial(_cached_scan, source, root, asked) if "root" in accepted else _scan
    return from_datasets(parts, value_range, scanner)


@dataclass(frozen=True)
class _DatasetImages:
    items: list[Item]
    sizes: np.ndarray
    channels: int

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        source, index = self.items[row]
        return as_picture(source[index][0])


class _Scan(NamedTuple):
    """What one pass over the items finds."""

    shapes: np.ndarray  # [N, 3] of height, width and channels
    labels: list[str]
    digest: str
    pixels: np.ndarray | None  # [N, H, W, C], if the images are small and of one size


def _scan(items: Sequence[Item]) -> _Scan:
    digest = hashlib.sha256()
    shapes = []
    labels: list[str] = []
    small: list[Image.Image] = []
    with progress_bar("Reading the dataset", len(items)) as advance:
        for source, index in items:
            image, label = _split_item(source[index], as_picture)
            all_small = len(small) == len(labels) and max(image.size) <= SMALL_SIDE
            if all_small and (not small or image.size == small[0].size):
                small.append(image)
            shapes.append((image.height, image.width, len(image.mode)))
            labels.append(label)
            digest.update(image.tobytes())
            advance(1)
    pixels = None
    if small and len(small) == len(items):
        channels = max(depth for *_, depth in shapes)
        pixels = np.stack([np.atleast_3d(np.asarray(with_channels(image, channels))) for image in small])
    return _Scan(np.array(shapes), labels, digest.hexdigest(), pixels)


def _cached_scan(source: Any, root: str, parts: Mapping[str, Arguments], items: Sequence[Item]) -> _Scan:
    """The scan is kept until a file changes: one below the root, one that an argument names, or the source's.

    A few items are decoded every time, in case the source also reads from somewhere else.
    """
    function = source
    settings = list(parts.values())
    while isinstance(function, partial):
        settings.append(function.keywords)
        function = function.func
    values = [value for arguments in settings if arguments for value in arguments.values()]
    places = [root, *(value for value in values if isinstance(value, str) and Path(value).is_absolute())]
    files = [file for place in places for file in (place, *files_below(Path(place)))]
    code = getattr(inspect.getmodule(function), "__file__", None) or ""
    spots = _scan(items[:: max(1, len(items) // _SPOT_CHECKS)])
    state = digest_of(
        cache.stamp([code, *sorted(files)]), repr([settings, len(items), spots.labels, spots.digest])
    )
    name = repr(function).partition(" at 0x")[0]
    identity = "scan", name, root, json.dumps(settings, default=lambda value: type(value).__name__)
    return _Scan(*cache.cached_value(identity, partial(_scan, items), state))


def from_datasets(
    parts: Any, value_range: ValueRange | None = None, scanner: Callable[[Sequence[Item]], _Scan] = _scan
) -> ImageSet:
    """A dataset, or a mapping of parts to datasets. Small images stay in memory."""
    parts = dict(parts) if isinstance(parts, Mapping) else {"train": parts}
    if "train" not in parts or not set(parts) <= set(PARTS):
        raise UserError(f"A dataset's parts are train, and optionally val and test, not: {some(parts)}.")
    if not all(hasattr(part, "__getitem__") and hasattr(part, "__len__") for part in parts.values()):
        raise UserError(
            "dataset._target_ must build a dataset with __len__ and __getitem__, or a dict of them."
        )
    items = [(source, index) for source in parts.values() for index in range(len(source))]
    are_rasters = value_range not in (None, "auto") or (bool(value_range) and _are_rasters(items))
    scan = _scan_rasters(items) if are_rasters else scanner(items)
    rows = consecutive(parts)
    classes = class_names({part: [scan.labels[row] for row in rows[part]] for part in rows}, "The dataset")
    labels = class_numbers(scan.labels, classes)
    own = getattr(parts["train"], "classes", None)
    if own is not None and all(name.isdigit() and int(name) < len(own) for name in classes):
        names = distinct_names(map(str, own))
        classes = [names[int(name)] for name in classes]
    if are_rasters:
        rasters = RasterImages(
            partial(_values, items), scan.shapes[:, :2], common_bands(scan.shapes[:, 2], str)
        )
        return ImageSet(rasters, labels, classes, rows, digest_of(scan.digest, range_in_digest(value_range)))
    on_demand = _DatasetImages(items, scan.shapes[:, :2], int(scan.shapes[:, 2].max()))
    images = on_demand if scan.pixels is None else ArrayImages(scan.pixels)
    return ImageSet(images, labels, classes, rows, scan.digest)


def _split_item(item: Any, convert: Callable[[Any], Any]) -> tuple[Any, str]:
    if not isinstance(item, tuple | list) or len(item) != 2 or np.asarray(item[1]).size != 1:
        raise UserError("The dataset must give pairs of an image and one label.")
    return convert(item[0]), label_text(np.asarray(item[1]).item())


def _values(items: Sequence[Item], row: int) -> np.ndarray:
    source, index = items[row]
    return _split_item(source[index], values_of)[0]


def _are_rasters(items: Sequence[Item]) -> bool:
    """By a few of them. Floats from 0 to 1 are pictures, unless bytes would lose their contrast."""
    few = [_values(items, row) for row in range(0, len(items), max(1, len(items) // _SPOT_CHECKS))]
    if {values.shape[2] for values in few} - {1, 3, 4}:
        return True
    if all(values.dtype == np.uint8 for values in few):
        return all(values.shape[2] == 4 and not is_transparency(values) for values in few)
    return (
        not fits_bytes(np.concatenate([values.reshape(-1, 1) for values in few]), 1) or few[0].shape[2] == 4
    )


def _scan_rasters(items: Sequence[Item]) -> _Scan:
    def inspect(row: int) -> tuple[tuple[int, ...], str, str]:
        source, index = items[row]
        values, label = _split_item(source[index], values_of)
        return values.shape, label, digest_of(values)

    shapes, labels, digests = zip(*map(inspect, range(len(items))), strict=True)
    return _Scan(np.array(shapes), list(labels), digest_of(*digests), None)
