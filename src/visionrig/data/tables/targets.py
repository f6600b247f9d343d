"""From the label columns of tables to targets: labels, label sets or numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import natsorted

from visionrig.data.readers.labels import warn_of_misspellings
from visionrig.data.tables import cells, headings
from visionrig.data.tables.objects import has_boxes, objects_column, objects_of, refuse_fractions
from visionrig.data.tables.table import Table, folded
from visionrig.data.targets.boxes import BOXES
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, some
from visionrig.system.console import log

Labelled = tuple[Table, Sequence[str]]  # a table, and its label columns

_MOST_FLAGS = 1 << 32  # rows times tags, each of which takes a byte
_MOST_GRADES = 20  # Whole numbers are taken for classes if there are no more different ones than this.


@dataclass(frozen=True)
class Targets:
    kind: TargetKind
    values: Any  # for labels, each row's text; for boxes, its objects; else a column for each name
    names: Sequence[str] = ()
    separator: str | None = None  # between tags


def plausible_kinds(table: Table, names: Sequence[str]) -> list[TargetKind]:
    if has_boxes(table):
        return [BOXES]
    distinct = [set(table.columns[name]) for name in names]
    if len(names) > 1:
        if not all(map(cells.are_flags, distinct)):
            return [NUMBERS if all(map(cells.as_numbers, distinct)) else LABEL_SETS]
        return [LABELS if (_flags([(table, names)]).sum(1) == 1).all() else LABEL_SETS]
    (found,) = distinct
    if (values := cells.as_numbers(found)) is not None:
        if not all(each.is_integer() for each in values):
            return [NUMBERS]
        says_classes = any(word in folded(names[0]) for word in ("label", "class", "cls", "categor"))
        return (
            [LABELS]
            if says_classes or len(values) <= min(_MOST_GRADES, len(table) / 2)
            else [LABELS, NUMBERS]
        )
    if not cells.look_like_tags(found):
        return [LABELS]
    separator = cells.separator_of(found)
    # `red car` and `blue bus` may as well be classes.
    return (
        [LABELS, LABEL_SETS]
        if len({len(cells.tags_in(each, separator)) for each in found}) == 1
        else [LABEL_SETS]
    )


def read_targets(tables: Sequence[Labelled], wanted: str | None, separator: str | None) -> Targets:
    """Of the `wanted` kind if the columns can be that. The first table is the training part's."""
    names = tables[0][1]
    several, distinct = len(names) > 1, {cell for table, own in tables for cell in table.columns[own[0]]}
    if not any(any(table.columns[name]) for table, own in tables for name in own):
        raise UserError(f"{tables[0][0].source} has no labels. For images alone, use dataset=unlabelled.")
    if wanted == BOXES.name or objects_column(tables[0][0]) in names:
        return _boxes(tables)
    if wanted == LABEL_SETS.name and not several and not cells.are_flags(distinct):
        return _tags(tables, separator or cells.separator_of(distinct))
    if separator is not None:
        raise UserError(
            "dataset.separator has no effect: it is for one column of tags, under task=multilabel."
        )
    if wanted == LABEL_SETS.name:
        return Targets(LABEL_SETS, _flags(tables), names)
    if wanted == NUMBERS.name or (several and plausible_kinds(*tables[0]) == [NUMBERS]):
        columns = [np.stack([cells.numbers(table, name) for name in own], 1) for table, own in tables]
        return Targets(NUMBERS, np.concatenate(columns), names)
    if several:
        if ((flags := _flags(tables)).sum(1) != 1).any():
            return Targets(LABEL_SETS, flags, names)
        return Targets(LABELS, [names[each] for each in flags.argmax(1).tolist()])
    labels = [label for table, (name,) in tables for label in cells.texts(table, name, "a label")]
    _refuse_other_cases(set(labels))
    if cells.look_like_tags(distinct):
        combined = sorted(
            each for each in distinct if len(cells.tags_in(each, cells.separator_of(distinct))) > 1
        )
        log.warning(
            f"{len(combined):,} labels look like several tags, and each counts as a class of its own: "
            f"{some(map(repr, combined), 3)}. To learn each tag by itself, use task=multilabel."
        )
    elif (values := cells.as_numbers(distinct)) and not all(each.is_integer() for each in values):
        log.warning(
            f"The labels are {len(values):,} different numbers, and each counts as a class. To learn the "
            "number itself, use task=regression."
        )
    return Targets(LABELS, labels)


def _flags(tables: Sequence[Labelled]) -> np.ndarray:
    return np.concatenate(
        [np.array([cells.flags(table, name) for name in own], bool).T for table, own in tables]
    )


def _tags(tables: Sequence[Labelled], separator: str) -> Targets:
    rows = [each for table, (name,) in tables for each in cells.tags(table, name, separator)]
    counts = Counter(tag for each in rows for tag in each)
    _refuse_other_cases(set(counts))
    warn_of_misspellings(counts)
    if not 0 < len(rows) * len(counts) <= _MOST_FLAGS:
        raise UserError(
            f"{tables[0][0].source} has {len(counts):,} different tags in {len(rows):,} rows. There must be "
            f"some, and the product of the two must be at most {_MOST_FLAGS:,}."
        )
    number = {name: index for index, name in enumerate(natsorted(sorted(counts)))}
    flags = np.zeros((len(rows), len(number)), bool)
    flags[
        np.repeat(np.arange(len(rows)), list(map(len, rows))), [number[tag] for each in rows for tag in each]
    ] = True
    return Targets(LABEL_SETS, flags, list(number), separator)


def _boxes(tables: Sequence[Labelled]) -> Targets:
    rows = [each for table, own in tables for each in objects_of(table, own[0])]
    refuse_fractions(rows, tables[0][0].source)
    warn_of_misspellings(counts := Counter(name for each in rows for name, _ in each))
    return Targets(BOXES, np.fromiter(rows, object), natsorted(sorted(counts)))


def _refuse_other_cases(labels: set[str]) -> None:
    counts = Counter(label.casefold() for label in labels)
    if alike := sorted(label for label in labels if len(label) > 1 and counts[label.casefold()] > 1):
        raise UserError(f"These labels differ only in case: {some(alike)}. Spell each class one way.")


def own_label_columns(table: Table, names: Sequence[str], given: bool) -> list[str] | None:
    """What another part's table calls the training table's label columns, if it has them."""
    if None not in (found := [table.find([name]) for name in names]):
        return list(map(str, found))
    other = table.find([*headings.LABELS, "2"]) if len(names) == 1 and not given else None
    return [other] if other else None
