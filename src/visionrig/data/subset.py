"""Cutting a set down: to some of its classes, or to fewer training images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError, some, suggest
from visionrig.randomness import Draws


def subset(
    data: ImageSet,
    classes: Sequence[str | int] | None = None,
    max_per_class: int | None = None,
    max_images: int | None = None,
) -> ImageSet:
    if classes is not None:
        data = relabel(data, [class_name(name, data.classes, "dataset.classes") for name in classes])
    if max_per_class is None and max_images is None:
        return data
    rows = data.rows("train")
    draws = Draws.of("subset")
    if max_per_class and not data.kind.single_label:
        raise UserError(
            f"dataset.max_per_class cannot cap a set of {data.kind.name}. Use dataset.max_images."
        )
    if max_per_class:
        rows = rows[ranks_in_class(data.labels[rows], draws)[0] < max_per_class]
    if max_images:
        present = len(np.unique(data.labels[rows]))
        if max_images < present and data.kind.single_label:
            raise UserError(f"dataset.max_images={max_images} is too few for {present} classes.")
        rank, size = ranks_in_class(data.labels[rows], draws)
        share = np.where(rank == 0, 0, (rank + 0.5) / size)  # One of each class comes first.
        rows = np.sort(rows[np.argsort(share, kind="stable")[:max_images]])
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
    table = np.array([number.get(name, -1) for name in data.classes])
    return replace(data.kind.renumbered(data, table, len(classes)), classes=list(classes))


def ranks_in_class(labels: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's place in a random order of its class, and the size of that class."""
    order = np.lexsort((draws.at(np.arange(len(labels))).keys, labels))
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return ranks, sizes[labels]
