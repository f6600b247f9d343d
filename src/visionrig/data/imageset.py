"""A labelled set of images, as every reader returns it."""

import hashlib
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from visionrig.data.stores.images import ArrayImages, Images
from visionrig.data.stores.rasters import RasterImages
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError

PARTS = ("train", "val", "test")
UNLABELLED_PART = "unlabelled"
ALL_PARTS = (*PARTS, UNLABELLED_PART)
PHOTO_SIZE = 224


@dataclass(frozen=True)
class ImageSet:
    """All images lie in one store. A part, a split or a subset is an array of row numbers into it."""

    images: Images
    labels: np.ndarray
    classes: Sequence[str]
    parts: Mapping[str, np.ndarray]
    digest: str  # of the images and of any `targets` and `extras`; it is the same on every machine
    names: Sequence[str] | None = None  # of files, relative to the set's root
    skipped: Mapping[str, str] = field(default_factory=dict)  # unreadable files, and why
    mirror_safe: bool = True  # false for digits and letters
    extras: Mapping[str, Any] = field(default_factory=dict)  # more columns, such as cameras
    groups: np.ndarray | None = None  # a number for each row; a split keeps rows of one number together
    kind: TargetKind = LABELS  # what a task can learn from the set
    targets: Any = None  # indexed by row, for a kind that `labels` cannot hold
    unsplit: str = ""  # the fingerprint that it had before it was split, which all folds share
    hashes: np.ndarray | None = None  # of each row's pixels, if the reader has found them along the way
    sketches: np.ndarray | None = None  # likewise, of each image in the store
    group_names: Sequence[str] = ()  # of `groups`, if the user has named them
    table: Mapping[str, Any] = field(default_factory=dict)  # how a table wrote the targets, if one did
    doubt: str | None = None  # why a table's labels may not be meant as classes
    excluded: Sequence[str] = ()  # the names of the training images that `dataset.exclude` has left out
    # Under `split.copies=separate`, a number that each row shares with its copies and with its group.
    families: np.ndarray | None = None
    conflicts: Mapping[int, int] = field(default_factory=dict)  # rows that have a copy in another class
    left_out: Mapping[str, str] = field(default_factory=dict)  # training images that would leak, and why
    random_rows: np.ndarray | None = None  # which rows a dataset augments by itself, if it does so to any
    are_tensors: bool = False  # whether a dataset gives floats, as a script hands them to its model

    def rows(self, part: str) -> np.ndarray:
        return self.parts.get(part, np.empty(0, np.int64))

    @property
    def learnt_rows(self) -> np.ndarray:
        return np.append(self.rows("train"), self.rows(UNLABELLED_PART))

    @property
    def scored_rows(self) -> np.ndarray:
        return np.append(self.rows("val"), self.rows("test"))

    @property
    def measured_rows(self) -> np.ndarray:
        """Statistics come from the training images, unless the set is only scored."""
        return self.rows("train") if self.counts["train"] else self.scored_rows

    def extras_of(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: column[rows] for name, column in self.extras.items()}

    def name(self, row: int) -> str:
        return str(row) if self.names is None else self.names[row]

    def caption(self, row: int) -> str:
        return self.kind.caption(self, row)

    def thumbnail(self, row: int) -> Image.Image:
        """The image, cheaply, at no less than a few hundred pixels."""
        return self.images.open(row, shrink=self.images.sizes[row].min() / PHOTO_SIZE)

    @property
    def counts(self) -> dict[str, int]:
        return {part: len(self.rows(part)) for part in PARTS}

    @property
    def is_random(self) -> bool:
        return self.random_rows is not None

    @property
    def is_normalized(self) -> bool:
        return isinstance(self.images, RasterImages) and self.images.is_normalized

    def common_size(self, rows: np.ndarray | slice) -> tuple[int, int] | None:
        """The (height, width) that these images share, if they do."""
        sizes = self.images.sizes[rows]
        return (int(sizes[0, 0]), int(sizes[0, 1])) if len(sizes) and (sizes == sizes[0]).all() else None

    @property
    def in_memory(self) -> bool:
        return isinstance(self.images, ArrayImages)

    @property
    def has_rasters(self) -> bool:
        return isinstance(self.images, RasterImages)

    @property
    def size(self) -> tuple[int, int] | None:
        """The (height, width) that all images share, if they do."""
        return self.common_size(slice(None))

    @property
    def natural_size(self) -> tuple[int, int]:
        """The size to train at when nothing else says: the images' own, unless they are photos."""
        size = self.size
        if size and (self.in_memory or self.kind.spatial or max(size) <= PHOTO_SIZE):
            return size
        return PHOTO_SIZE, PHOTO_SIZE

    @property
    def fingerprint(self) -> str:
        """Changes with any image, target or class name, and with the rows of train, val or test."""
        parts = [self.rows(part).astype("<i8") for part in PARTS]
        facts = repr((self.digest, list(self.classes), self.counts))
        return digest_of(facts, self.labels.astype("<i8"), *parts)


def digest_of(*items: str | np.ndarray) -> str:
    digest = hashlib.sha256()
    for item in items:
        content = item.encode(errors="replace") if isinstance(item, str) else np.ascontiguousarray(item).data
        digest.update(content)
    return digest.hexdigest()


def consecutive(parts: Mapping[str, Sized]) -> dict[str, np.ndarray]:
    """The rows of parts that follow one another."""
    ends = np.cumsum(list(map(len, parts.values())))
    return {part: np.arange(end - len(parts[part]), end) for part, end in zip(parts, ends, strict=True)}


def from_arrays(
    parts: Mapping[str, tuple[np.ndarray, np.ndarray]], classes: Sequence[str], source: object
) -> ImageSet:
    """Join each part's [N, H, W, C] images and [N] labels, after checking that they agree."""
    for part, (images, labels) in parts.items():
        if not len(images) or len(images) != len(labels):
            raise UserError(
                f"{source}: the {part} part has {len(images):,} images and {len(labels):,} labels."
            )
        if part != UNLABELLED_PART and not 0 <= labels.min() <= labels.max() < len(classes):
            raise UserError(
                f"{source}: the {part} labels run from {labels.min()} to {labels.max()}, "
                f"but there are {len(classes)} classes."
            )
    shapes = {images.shape[1:] for images, _ in parts.values()}
    if len(shapes) > 1:
        raise UserError(f"{source}: its parts hold images of different shapes, {sorted(shapes)}.")
    labels = np.concatenate([labels for _, labels in parts.values()]).astype(np.int64)
    array = np.empty((len(labels), *shapes.pop()), np.result_type(*(images for images, _ in parts.values())))
    np.concatenate([images for images, _ in parts.values()], out=array)
    rows = consecutive({part: images for part, (images, _) in parts.items()})
    return ImageSet(ArrayImages(array), labels, list(classes), rows, digest_of(str(array.shape), array))
