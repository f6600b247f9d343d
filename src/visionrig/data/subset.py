"""Cutting a set down: to some of its classes, or to fewer training images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import PositiveInt

from visionrig.augment.targets import IGNORED, Target
from visionrig.data.imageset import PARTS, UNLABELLED, ImageSet, Targets
from visionrig.errors import UserError, some, suggest
from visionrig.randomness import Draws


@dataclass(frozen=True)
class Subset:
    """The settings that every dataset has, whatever its reader."""

    classes: Sequence[str | int] | None = None
    max_per_class: PositiveInt | None = None
    max_images: PositiveInt | None = None

    def __call__(self, data: ImageSet) -> ImageSet:
        if self.classes is not None:
            data = relabel(data, [class_name(each, data.classes, "dataset.classes") for each in self.classes])
        if self.max_per_class is None and self.max_images is None:
            return data
        rows, draws = data.rows("train"), Draws.of("subset")
        if self.max_per_class and data.targets is not None:
            raise UserError(f"dataset.max_per_class cannot cap a set of {data.kind}. Use dataset.max_images.")
        if self.max_per_class:
            rows = rows[ranks_in_class(data.labels[rows], draws)[0] < self.max_per_class]
        if self.max_images:
            present = len(np.unique(data.labels[rows]))
            if self.max_images < present:
                raise UserError(f"dataset.max_images={self.max_images} is too few for {present} classes.")
            rank, size = ranks_in_class(data.labels[rows], draws)
            share = np.where(rank == 0, 0, (rank + 0.5) / size)  # one of each class, then in proportion
            rows = np.sort(rows[np.argsort(share, kind="stable")[: self.max_images]])
        return replace(data, parts={**data.parts, "train": rows})


def class_name(wanted: str | int, known: Sequence[str], key: str) -> str:
    """A class that the setting `key` gives by name, or by number where no name is one."""
    if str(wanted) in known:
        return str(wanted)
    if isinstance(wanted, int) and 0 <= wanted < len(known) and not any(map(str.isdigit, known)):
        return known[wanted]
    raise UserError(f"{key} names '{wanted}', which the set lacks. {suggest(wanted, known)}")


def within_classes(data: ImageSet, classes: Sequence[str], owner: str) -> ImageSet:
    """Numbered as a model's `classes` are, which must include all of the set's."""
    if unknown := sorted(set(data.classes) - set(classes), key=list(data.classes).index):
        raise UserError(
            f"{owner} has classes that the run does not know: {some(unknown)}. It has {some(classes)}. "
            "Rename them, or keep only known ones with the set's `classes` setting."
        )
    return relabel(data, classes)


def relabel(data: ImageSet, classes: Sequence[str]) -> ImageSet:
    """Number the classes as they stand in `classes`, and drop the images, boxes or pixels of all others."""
    number = {name: index for index, name in enumerate(classes)}
    if len(number) < len(classes):
        raise UserError("dataset.classes names a class twice.")
    table = np.array([*(number.get(name, UNLABELLED) for name in data.classes), UNLABELLED])
    if data.targets is not None:
        return replace(data, classes=list(classes), targets=_Relabelled(data.targets, table))
    labels = table[data.labels]
    kept = {part: rows[labels[rows] != UNLABELLED] for part, rows in data.parts.items() if part in PARTS}
    return replace(data, labels=labels, classes=list(classes), parts={**data.parts, **kept})


@dataclass(frozen=True)
class _Relabelled:
    targets: Targets
    table: np.ndarray  # each class's new number

    def __getitem__(self, row: int) -> Target:
        target = self.targets[row]
        if target.mask is not None:
            table = np.where(self.table == UNLABELLED, IGNORED, self.table).astype(np.uint8)
            return replace(target, mask=table.take(target.mask, mode="clip"))
        if target.labels is None:
            return target
        labels = self.table[target.labels]
        columns = {
            name: each for name, each in vars(replace(target, labels=labels)).items() if each is not None
        }
        return Target(**{name: each[labels != UNLABELLED] for name, each in columns.items()})


def ranks_in_class(labels: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's place in a random order of its class, and the size of that class."""
    order = np.lexsort((draws.at(np.arange(len(labels))).keys, labels))
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return ranks, sizes[labels]
