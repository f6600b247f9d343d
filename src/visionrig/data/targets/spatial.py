"""Targets that lie in the image, and so must move with it through the aug steps."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.kind import LazyColumn, TargetKind
from visionrig.data.targets.sides import Mirroring

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet

_MEASURED = 64  # images

Ink = tuple[int, ...]  # red, green and blue


class Annotation(ABC):
    """What is known or predicted of one image. Coordinates are (x, y), in pixels from the top left.

    A subclass is a dataclass. Its fields are numpy arrays, or plain values that all images share.
    """

    @abstractmethod
    def to_tv_tensors(self, size: Size) -> TvTensors:
        """What a v2 transform is given beside an image of this size."""

    @abstractmethod
    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        """The way back, once the steps have made an image of this size."""

    @abstractmethod
    def joined(self, others: Sequence[Self]) -> Self:
        """With the annotations of the other pieces of a mosaic, which already lie in their places."""

    def mirrored(self, classes: Sequence[int]) -> Self:
        """With the names that things have in a mirror, given each class's opposite. Nothing moves."""
        return self.renumbered(np.array(classes))

    @abstractmethod
    def draw(self, picture: Image.Image, scale: float, classes: Sequence[str]) -> None:
        """Draw on an RGB copy of the image that is `scale` times its size."""

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def is_empty(self) -> bool:
        return not self.object_sides()

    def object_sides(self) -> list[tuple[int, float]]:
        """Each object's class, and about how many pixels wide it is, if that can be told."""
        return []

    @abstractmethod
    def classes_shown(self) -> np.ndarray:
        """The numbers of the classes in the image, each once."""

    @abstractmethod
    def renumbered(self, table: np.ndarray) -> Self:
        """With each class number `n` replaced by `table[n]`. A negative entry drops its class."""

    def drawn(self, image: Image.Image, classes: Sequence[str], side: int | None = None) -> Image.Image:
        """A picture of this annotation on its image, at the image's own size or with this longer `side`."""
        picture = resized_copy(image, side)
        self.draw(picture, max(picture.size) / max(image.size), classes)
        return picture


def resized_copy(image: Image.Image, side: int | None) -> Image.Image:
    scale = side / max(image.size) if side else 1
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    return image.resize(size, Image.Resampling.BICUBIC).convert("RGB")


def smallest_objects(data: "ImageSet") -> float:
    """How much of an image's side the objects of the smallest class span, in some training images."""
    rows = data.measured_rows
    shares = defaultdict(list)
    for row in rows[:: 1 + len(rows) // _MEASURED].tolist():
        for label, side in data.targets[row].object_sides():
            shares[label].append(side / np.sqrt(data.images.sizes[row].prod()))
    return float(min(map(np.median, shares.values()), default=1.0))


def line_width(picture: Image.Image) -> int:
    return max(1, round(max(picture.size) / 300))


class SpatialKind(TargetKind):
    """The set's `targets` give an `Annotation` for each row, and its `labels` are all 0."""

    spatial = True
    needs_room = True
    cacheable = False

    def collate(self, data: "ImageSet", rows: np.ndarray) -> list[Annotation]:
        return [data.targets[row] for row in rows.tolist()]

    def caption(self, data: "ImageSet", row: int) -> str:
        return data.name(row).rpartition("/")[2]

    def essence(self, data: "ImageSet", row: int) -> str:
        annotation = data.targets[row]
        digest = hashlib.sha256()
        for values in vars(annotation).values():
            digest.update(values.tobytes() if isinstance(values, np.ndarray) else repr(values).encode())
        classes = [data.classes[label] for label in annotation.classes_shown().tolist()]
        return f"{digest.hexdigest()} {classes}"

    def classes_in(self, data: "ImageSet", rows: np.ndarray) -> np.ndarray:
        shown = (data.targets[row].classes_shown() for row in rows.tolist())
        return np.concatenate([np.zeros(0, np.int64), *shown])

    def renumbered(self, data: "ImageSet", table: np.ndarray, count: int) -> "ImageSet":
        return replace(data, targets=LazyColumn(methodcaller("renumbered", table), data.targets))

    def sides(self, data: "ImageSet") -> Mirroring:
        return Mirroring.of(data.classes)

    def picture(self, data: "ImageSet", row: int, side: int) -> Image.Image:
        return data.targets[row].drawn(data.images.open(row), data.classes, side)
