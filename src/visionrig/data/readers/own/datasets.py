"""Any map-style dataset: one of torchvision's, or the user's own."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset

from visionrig.augment.placement import Size
from visionrig.data.files import files_below
from visionrig.data.imageset import PARTS, ImageSet, consecutive, digest_of
from visionrig.data.readers.image_files import SMALL_SIDE
from visionrig.data.readers.own.items import offered_kinds, split_item
from visionrig.data.readers.own.sources import SPOT_CHECKS, Source, contents_of, noting_draws
from visionrig.data.readers.own.targets import label_fields, note_of, row_fields, spatial_fields
from visionrig.data.stores import cache
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import ArrayImages, Images, as_picture, values_of
from visionrig.data.stores.rasters import RasterImages, common_bands, fits_bytes, is_given, range_in_digest
from visionrig.data.stores.values import is_transparency
from visionrig.data.targets.kind import TASK_FOR, TargetKind
from visionrig.data.targets.labels import LABELS, NO_LABELS
from visionrig.errors import OtherTask, UserError, some
from visionrig.randomness import Draws
from visionrig.ranges import ValueRange
from visionrig.system.console import progress_bar

Arguments = dict[str, Any] | None

_LARGEST_NORMALIZED = 255  # A signed float beyond this is a measurement.


def dataset(
    source: Callable[..., Any],
    root: str,
    download: bool = True,
    train: Arguments = None,
    val: Arguments = None,
    test: Arguments = None,
    value_range: ValueRange | None = None,
    target_kind: str | None = LABELS.name,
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
    return from_datasets(parts, value_range, target_kind, scanner)


@dataclass(frozen=True)
class _Items:
    """Of all parts, by row."""

    places: list[tuple[Source, int]]
    kind: TargetKind

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        source, index = self.places[row]
        return split_item(source[index], self.kind.name)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return map(self.__getitem__, range(len(self)))

    def values(self, row: int) -> np.ndarray:
        return values_of(self[row][0])

    def target(self, row: int) -> tuple[Any, Size]:
        image, target = self[row]
        return target, image.size[::-1] if isinstance(image, Image.Image) else values_of(image).shape[:2]


@dataclass(frozen=True)
class _DatasetImages:
    items: _Items
    sizes: np.ndarray
    channels: int

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return as_picture(self.items[row][0])


class _Scan(NamedTuple):
    """What one pass over the items finds."""

    shapes: np.ndarray  # [N, 3] of height, width and channels
    notes: list[Any]  # of the targets
    digest: str
    pixels: np.ndarray | None  # [N, H, W, C], if the images are small and of one size
    has_drawn: bool = False  # whether an item that was not known to be random has used a generator


def _scan(items: _Items, are_rasters: bool = False) -> _Scan:
    scan, has_drawn = noting_draws(partial(_read_all, items, are_rasters))
    return scan._replace(has_drawn=has_drawn)


def _read_all(items: _Items, are_rasters: bool) -> _Scan:
    digest = hashlib.sha256()
    shapes, notes = [], []
    small: list[Image.Image] = []
    with progress_bar("Reading the dataset", len(items)) as advance:
        for row, (image, target) in enumerate(items):
            if are_rasters:
                image = values_of(image)
                shapes.append(image.shape)
            else:
                image = as_picture(image)
                shapes.append((image.height, image.width, len(image.mode)))
                if len(small) == row and max(image.size) <= SMALL_SIDE and shapes[-1][:2] == shapes[0][:2]:
                    small.append(image)
            notes.append(note_of(target, items.kind, shapes[-1][:2]))
            digest.update(image.tobytes())
            if items.kind != LABELS:
                digest.update(contents_of(target).encode())
            advance(1)
    pixels = None
    if small and len(small) == len(items):
        channels = max(depth for *_, depth in shapes)
        pixels = np.stack([np.atleast_3d(np.asarray(with_channels(image, channels))) for image in small])
    return _Scan(np.array(shapes), notes, digest.hexdigest(), pixels)


def _cached_scan(
    source: Any, root: str, parts: Mapping[str, Arguments], items: _Items, are_rasters: bool
) -> _Scan:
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
    spots = _scan(_Items(_spot_checks(items.places), items.kind), are_rasters)
    facts = repr([settings, len(items), spots.notes, spots.digest])
    state = digest_of(cache.stamp([code, *sorted(files)]), facts)
    name = repr(function).partition(" at 0x")[0]
    described = json.dumps(settings, default=lambda value: type(value).__name__)
    identity = "scan", items.kind.name, are_rasters, name, root, described
    return _Scan(*cache.cached_value(identity, partial(_scan, items, are_rasters), state))


def from_datasets(
    parts: Any,
    value_range: ValueRange | None = None,
    wanted: str | None = LABELS.name,
    scanner: Callable[[_Items, bool], _Scan] = _scan,
) -> ImageSet:
    """A dataset, or a mapping of parts to datasets. `wanted` is the kind of target that the task takes."""
    sources = _sources_of(parts)
    places = [(source, index) for source in sources.values() for index in range(len(source))]
    spots = [split_item(source[index], wanted) for source, index in _spot_checks(places)]
    few = [image for image, _ in spots]
    items = _Items(places, _choose_kind([target for _, target in spots], wanted))
    rows = consecutive(sources)
    is_normalized = bool(value_range) and not is_given(value_range) and _are_normalized(few)
    are_rasters = (
        is_normalized or value_range not in (None, "auto") or (bool(value_range) and _are_rasters(few))
    )
    scan = scanner(items, are_rasters)
    if scan.has_drawn and sum(source.look_again() for source in sources.values()):
        scan = _scan(items, are_rasters)
    is_random = np.repeat([source.is_random for source in sources.values()], list(map(len, rows.values())))
    for source in sources.values():
        if source.is_random and not items.kind.spatial:
            _check_targets_stay(source)

    sizes, depths = scan.shapes[:, :2], scan.shapes[:, 2]
    images: Images = _DatasetImages(items, sizes, int(depths.max()))
    digest = scan.digest
    if are_rasters:
        bands = common_bands(depths, str)
        norm = sources["train"].norm if is_normalized else None
        ends = norm.ends(bands) if norm else None
        images = RasterImages(
            items.values,
            sizes,
            bands,
            value_range=ends,
            is_normalized=is_normalized,
            has_known_norm=bool(ends),
        )
        digest = digest_of(digest, range_in_digest(value_range))
    elif scan.pixels is not None and not is_random.any():
        images = ArrayImages(scan.pixels)

    own = sources["train"].dataset
    whole = own.dataset if isinstance(own, Subset) else own
    if items.kind == LABELS:  # Stored runs know the classes of a Subset by their numbers.
        fields = label_fields(scan.notes, rows, own)
    elif items.kind.spatial:
        fields = spatial_fields(scan.notes, items.kind, whole, items.target)
    else:
        fields = row_fields(scan.notes, items.kind, whole)
    fields["random_rows"] = is_random if is_random.any() else None
    fields["are_tensors"] = all(isinstance(image, Tensor) and image.is_floating_point() for image in few)
    return ImageSet(images, parts=rows, digest=digest, kind=items.kind, **fields)


def _sources_of(parts: Any) -> dict[str, Source]:
    if isinstance(parts, tuple) and any(isinstance(part, Dataset | DataLoader) for part in parts):
        raise UserError(
            "dataset._target_ gives several datasets. Say which is which, in a dict of train, val and test."
        )
    parts = dict(parts) if isinstance(parts, Mapping) else {"train": parts}
    if "train" not in parts or not set(parts) <= set(PARTS):
        raise UserError(f"A dataset's parts are train, and optionally val and test, not: {some(parts)}.")
    if not all(hasattr(part, "__getitem__") and hasattr(part, "__len__") for part in parts.values()):
        raise UserError(
            "dataset._target_ must build a dataset with __len__ and __getitem__, or a dict of them."
        )
    if not len(parts["train"]):
        raise UserError("The dataset has no readable training images.")
    return {name: Source(part) for name, part in parts.items()}


def _spot_checks(places: list[tuple[Source, int]]) -> list[tuple[Source, int]]:
    return places[:: max(1, len(places) // SPOT_CHECKS)]


def _choose_kind(targets: Sequence[Any], wanted: str | None) -> TargetKind:
    offers = list(map(offered_kinds, targets))
    kinds = [kind for kind in offers[0] if all(kind in offer for offer in offers)]
    if not kinds:
        raise UserError(
            f"The dataset's targets are of several kinds: {some({offer[0].name for offer in offers})}."
        )
    kind = next((kind for kind in kinds if kind.name == wanted), kinds[0])
    if wanted == LABELS.name and kind not in (LABELS, NO_LABELS):
        raise OtherTask(kind.name, TASK_FOR[kind.name])
    return kind


def _check_targets_stay(source: Source) -> None:
    for index in source.some_indices:
        keys = Draws.of("target", index, np.arange(2)).keys.tolist()
        if len({contents_of(split_item(source.draw(index, key))[1]) for key in keys}) > 1:
            raise UserError(
                "The dataset gives an image another target at each call. To mix labels, use aug=mixup or "
                "aug=cutmix. To make them up, write a task."
            )


def _are_normalized(few: Sequence[Any]) -> bool:
    """Whether these are floats around zero, as a script hands them to its model."""
    values = list(map(values_of, few))
    are_floats = all(
        isinstance(image, Tensor) or own.dtype == np.float32 for image, own in zip(few, values, strict=True)
    )
    is_small = all(own.dtype.kind == "f" and np.abs(own).max() <= _LARGEST_NORMALIZED for own in values)
    return are_floats and is_small and min(own.min() for own in values) < 0


def _are_rasters(few: Sequence[Any]) -> bool:
    """Floats from 0 to 1 are pictures, unless bytes would lose their contrast."""
    values = list(map(values_of, few))
    if {own.shape[2] for own in values} - {1, 3, 4}:
        return True
    if all(own.dtype == np.uint8 for own in values):
        return all(own.shape[2] == 4 and not is_transparency(own) for own in values)
    pooled = np.concatenate([own.reshape(-1, 1) for own in values])
    return values[0].shape[2] == 4 or not fits_bytes(pooled, 1)
