"""From the label columns of tables to targets: labels, label sets, numbers or boxes."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from natsort import natsorted

from visionrig.data.tables import cells
from visionrig.data.tables.table import TextTable, folded
from visionrig.data.targets.boxes import BOXES
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS, class_numbers, label_text, warn_of_misspellings
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, some
from visionrig.system.console import log

Labelled = tuple[TextTable, Sequence[str]]  # a table, and its label columns
Objects = list[tuple[str, Sequence[float]]]  # each one's class, and its left, top, right and bottom

CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_MOST_FLAGS = 1 << 32  # rows times tags, each of which takes a byte
_MOST_GRADES = 20  # Whole numbers are taken for classes if there are no more different ones than this.


@dataclass(frozen=True)
class Targets:
    kind: TargetKind
    values: Any  # for labels, each row's text; for boxes, its objects; else a column for each name
    names: Sequence[str] = ()
    separator: str | None = None  # between tags


def plausible_kinds(table: TextTable, names: Sequence[str]) -> list[TargetKind]:
    if all(table.find([side]) for side in _SIDES) or objects_column(table) is not None:
        return [BOXES]
    distinct = [set(table.columns[name]) for name in names]
    if len(names) > 1:
        if not all(map(cells.are_flags, distinct)):
            return [NUMBERS if all(map(cells.as_numbers, distinct)) else LABEL_SETS]
        return [LABELS if (_read_columns([(table, names)], cells.flags).sum(1) == 1).all() else LABEL_SETS]
    (found,) = distinct
    if values := cells.as_numbers(found):
        if not all(map(float.is_integer, values)):
            return [NUMBERS]
        says_classes = any(word in folded(names[0]) for word in ("label", "class", "cls", "categor"))
        are_grades = len(values) <= min(_MOST_GRADES, len(table) / 2)
        return [LABELS] if says_classes or are_grades else [LABELS, NUMBERS]
    if not cells.look_like_tags(found):
        return [LABELS]
    separator = cells.separator_of(found)
    # `red car` and `blue bus` may as well be classes.
    lengths = {len(cells.tags_in(cell, separator)) for cell in found}
    return [LABELS, LABEL_SETS] if len(lengths) == 1 else [LABEL_SETS]


def read_targets(tables: Sequence[Labelled], wanted: str | None, separator: str | None) -> Targets:
    """Of the `wanted` kind if the columns can be that. The first table is the training part's."""
    names = tables[0][1]
    several = len(names) > 1
    distinct = {cell for table, own in tables for cell in table.columns[own[0]]}
    if not any(any(table.columns[name]) for table, own in tables for name in own):
        raise UserError(f"{tables[0][0].source} has no labels. For images alone, use dataset=unlabelled.")
    if wanted == BOXES.name or objects_column(tables[0][0]) in names:
        return _read_boxes(tables)
    if wanted == LABEL_SETS.name and not several and not cells.are_flags(distinct):
        return _read_tags(tables, separator or cells.separator_of(distinct))
    if separator is not None:
        raise UserError(
            "dataset.separator has no effect: it is for one column of tags, under task=multilabel."
        )
    if wanted == LABEL_SETS.name:
        return Targets(LABEL_SETS, _read_columns(tables, cells.flags), names)
    if wanted == NUMBERS.name or (several and plausible_kinds(*tables[0]) == [NUMBERS]):
        return Targets(NUMBERS, _read_columns(tables, cells.numbers), names)
    if several:
        flags = _read_columns(tables, cells.flags)
        if (flags.sum(1) != 1).any():
            return Targets(LABEL_SETS, flags, names)
        return Targets(LABELS, [names[column] for column in flags.argmax(1).tolist()])
    labels = [label for table, (name,) in tables for label in cells.texts(table, name, "a label")]
    _refuse_other_cases(set(labels))
    if cells.look_like_tags(distinct):
        mark = cells.separator_of(distinct)
        combined = sorted(cell for cell in distinct if len(cells.tags_in(cell, mark)) > 1)
        log.warning(
            f"{len(combined):,} labels look like several tags, and each counts as a class of its own: "
            f"{some(map(repr, combined), 3)}. To learn each tag by itself, use task=multilabel."
        )
    elif (values := cells.as_numbers(distinct)) and not all(map(float.is_integer, values)):
        log.warning(
            f"The labels are {len(values):,} different numbers, and each counts as a class. To learn the "
            "number itself, use task=regression."
        )
    return Targets(LABELS, labels)


def _read_columns(tables: Sequence[Labelled], parse: Callable[[TextTable, str], Any]) -> np.ndarray:
    """[rows, label columns] of all the tables."""
    return np.concatenate([np.column_stack([parse(table, name) for name in own]) for table, own in tables])


def _read_tags(tables: Sequence[Labelled], separator: str) -> Targets:
    split = partial(cells.tags_in, separator=separator)
    rows = [tags for table, (name,) in tables for tags in cells.parse_column(table, name, split, "tags")]
    counts = Counter(tag for tags in rows for tag in tags)
    _refuse_other_cases(set(counts))
    warn_of_misspellings(counts)
    if not 0 < len(rows) * len(counts) <= _MOST_FLAGS:
        raise UserError(
            f"{tables[0][0].source} has {len(counts):,} different tags in {len(rows):,} rows. There must be "
            f"some, and the product of the two must be at most {_MOST_FLAGS:,}."
        )
    classes = natsorted(sorted(counts))
    flags = np.zeros((len(rows), len(classes)), bool)
    row_of_tag = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    flags[row_of_tag, class_numbers(chain.from_iterable(rows), classes)] = True
    return Targets(LABEL_SETS, flags, classes, separator)


def _read_boxes(tables: Sequence[Labelled]) -> Targets:
    rows = [objects for table, own in tables for objects in _read_objects(table, own[0])]
    if not any(max(corners) > 2 for objects in rows for _, corners in objects):
        raise UserError(f"The boxes in {tables[0][0].source} must be in pixels, and none reaches beyond 2.")
    counts = Counter(name for objects in rows for name, _ in objects)
    warn_of_misspellings(counts)
    return Targets(BOXES, np.fromiter(rows, object), natsorted(sorted(counts)))


def _refuse_other_cases(labels: set[str]) -> None:
    counts = Counter(label.casefold() for label in labels)
    if alike := sorted(label for label in labels if len(label) > 1 and counts[label.casefold()] > 1):
        raise UserError(f"These labels differ only in case: {some(alike)}. Spell each class one way.")


def objects_column(table: TextTable) -> str | None:
    return next((name for name, column in table.columns.items() if '"bbox"' in "".join(column[:20])), None)


def _read_objects(table: TextTable, label: str) -> list[Objects]:
    """From a column of each image's objects, as Hugging Face has it, or from a row for each box."""
    column = objects_column(table)
    if column is not None:
        expected = "objects with a bbox of x, y, width and height, and a category"
        return cells.parse_column(table, column, _parse_objects, expected)
    corners = np.stack([cells.numbers(table, table.require(side, "task=detection")) for side in _SIDES], 1)
    return [[box] for box in zip(cells.texts(table, label, "a class"), corners.tolist(), strict=True)]


def _parse_objects(cell: str) -> Objects | None:
    """A list for each of the objects' fields, or a list of the objects."""
    try:
        found: Any = json.loads(cell or "[]")
        if isinstance(found, dict):
            found = [dict(zip(found, fields, strict=True)) for fields in zip(*found.values(), strict=True)]
        objects: Objects = []
        for thing in found:
            name = next(thing[key] for key in CLASS_KEYS if key in thing)
            x, y, width, height = map(float, thing["bbox"])
            objects.append((label_text(name), (x, y, x + width, y + height)))
        return objects
    except (ValueError, TypeError, KeyError, StopIteration):
        return None
