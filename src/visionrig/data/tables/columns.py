"""Which column has the images, which have the targets, and which names the part."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from visionrig.data.files import part_named
from visionrig.data.tables import cells
from visionrig.data.tables.table import (
    ID_HEADINGS,
    LABEL_HEADINGS,
    OTHER_LABEL_HEADINGS,
    PART_FLAGS,
    PART_HEADINGS,
    PATH_HEADINGS,
    SAMPLE,
    TextTable,
    folded,
    names_image,
)
from visionrig.data.tables.targets import Meaning, objects_column, plausible_kinds
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, shell_word, some
from visionrig.ranges import BoxFormat

Reader = TypeVar("Reader", bound=Callable)
Column = str | int  # a heading, or a number from 1 if there are no headings

_ROW_NUMBERS = re.compile(r"1|#|index|Unnamed: 0|__index_level_0__")


@dataclass(frozen=True)
class PartTable:
    part: str
    table: TextTable
    path_column: str | None = None  # None if the images are embedded

    @property
    def names(self) -> list[str]:
        """The cells that name the images."""
        return self.table.columns[str(self.path_column)]


@dataclass(frozen=True)
class Columns:
    """The settings that all readers of tables have."""

    label_column: Column | list[Column] | None = None
    part_column: Column | Literal[False] | None = None  # False if a column of parts is not to be looked for
    group_column: Column | None = None
    separator: str | None = None
    uncertain: Meaning = None
    blank: Meaning = None
    box_format: BoxFormat = "auto"
    target_kind: str | None = None

    @property
    def labels(self) -> list[Column]:
        return [self.label_column] if isinstance(self.label_column, Column) else list(self.label_column or ())


def takes_columns(reader: Reader) -> Reader:
    """Put the fields of `Columns` in place of a reader's `**columns`, so that a config is held to them."""
    *own, _ = inspect.signature(reader).parameters.values()
    shared = inspect.signature(Columns).parameters.values()
    reader.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return reader


def find_path_column(table: TextTable, given: Column | None, count: Callable[[Sequence[str]], int]) -> str:
    """`count` says how many different images some cells lead to."""
    if given is not None:
        return table.require(given, "dataset.path_column")
    usual = table.find(PATH_HEADINGS)
    if usual and count(table.columns[usual]):
        return usual
    suffixed = [name for name, column in table.columns.items() if names_image(column[:20])]
    others = [name for name in table.columns if folded(name) not in LABEL_HEADINGS]
    others = [name for name in others if not _numbers_rows(table, name)] or others
    for names in (suffixed, others):
        found = {name: count(table.columns[name]) for name in names}
        if best := [name for name in found if found[name] == max(found.values()) > 0]:
            named = [name for name in best if re.search("id|name|file|path|im", name, re.IGNORECASE)]
            if len({tuple(table.columns[name]) for name in named or best}) > 1:
                raise UserError(
                    f"In {table.source}, the columns {some(best)} could each name the images. Choose one "
                    "with dataset.path_column=…"
                )
            return (named or best)[0]
    return usual or next(iter(suffixed), None) or table.find(ID_HEADINGS) or next(iter(table.columns))


def find_part_column(table: TextTable) -> str | None:
    """One with a usual heading. A slip in it must be refused, or its test rows would be trained on."""
    for name in filter(None, (table.find([usual]) for usual in (*PART_HEADINGS, *PART_FLAGS))):
        distinct = set(table.columns[name])
        found = {cells.part_of(cell, name) for cell in distinct}
        if len(found) > 1 and (len(found - {None}) > 1 or {"val", "test"} & set(map(part_named, distinct))):
            return name
    return None


def label_candidates(tables: Sequence[PartTable], columns: Columns) -> list[list[str]]:
    """The first table's columns, or groups of columns, that may be targets of the wanted kind, or of any."""
    table = tables[0].table
    if columns.labels:
        return [list(dict.fromkeys(table.require(name, "dataset.label_column") for name in columns.labels))]

    def suits(names: list[str]) -> bool:
        distinct = set(table.columns[names[0]])
        is_numeric = len(names) == 1 and cells.as_numbers(distinct) is not None
        if columns.target_kind == NUMBERS.name:
            return is_numeric
        if columns.target_kind == LABEL_SETS.name:
            return len(names) > 1 or LABEL_SETS in plausible_kinds(table, names)
        return len(names) > 1 or is_numeric or len(distinct) < len(table)  # Notes never repeat, as labels do.

    named = tables[0].path_column, columns.part_column, columns.group_column
    taken = {table.find([name]) for name in named if name is not None and name is not False}
    test_tables = [listed.table for listed in tables if listed.part == "test"]
    found = _free_columns(table, {*taken, find_part_column(table)}, test_tables)
    return (list(filter(suits, found)) if len(found) > 1 else []) or found


def _free_columns(table: TextTable, used: set[str | None], others: Sequence[TextTable]) -> list[list[str]]:
    if (objects := objects_column(table)) is not None:
        return [[objects]]
    free = [name for name in table.columns if name not in used and not _numbers_rows(table, name)]
    # Another column must not stand in for labels that have got lost.
    free = [name for name in free if any(table.columns[name]) or folded(name) == "label"]
    free = [name for name in free if not names_image(table.columns[name][:1])]
    for usual in (*LABEL_HEADINGS, *OTHER_LABEL_HEADINGS):
        if (name := table.find([usual])) in free:
            return [[str(name)]]
    if len(free) > 1:  # A competition's test table has every column but the answers.
        withheld = ([name for name in free if not any(test.columns.get(name, ()))] for test in others)
        free = next(filter(None, withheld), free)
    yes_or_no = [name for name in free if _mostly_flags(table.columns[name])]
    if len(yes_or_no) < 2:
        return [[name] for name in free or [name for name in table.columns if name not in used]]
    rest = (name for name in free if name not in yes_or_no)
    return [yes_or_no, *([name] for name in rest if not _spells_out(table.columns[name], yes_or_no))]


def _mostly_flags(column: Sequence[str]) -> bool:
    """A column with a slip in it must be refused by that line, and not be left out in silence."""
    counts = Counter(filter(None, column))
    flags = sum(count for cell, count in counts.items() if cells.are_flags([cell]))
    return flags >= 0.8 * counts.total()


def _spells_out(column: Sequence[str], names: Collection[str]) -> bool:
    """Whether a column of tags only repeats what these columns of 0 and 1 say."""
    distinct = set(column)
    separator = cells.separator_of(distinct)
    return {tag for cell in distinct for tag in cells.tags_in(cell, separator)} <= set(names)


def label_columns(tables: Sequence[PartTable], columns: Columns) -> list[str]:
    table = tables[0].table
    candidates = label_candidates(tables, columns)
    if not candidates:
        raise UserError(f"{table.source} has no column of labels. For images alone, use dataset=unlabelled.")
    if len(candidates) > 1:
        listed = (own[0] if len(own) == 1 else shell_word(f"[{','.join(own)}]") for own in candidates)
        raise UserError(
            f"{table.source} has several columns that could be the labels. Choose with "
            f"dataset.label_column=…, from: {some(listed, 30)}."
        )
    return candidates[0]


def _numbers_rows(table: TextTable, name: str) -> bool:
    """As the index does that pandas and R write in front."""
    first = table.columns[name][:SAMPLE]
    if not _ROW_NUMBERS.fullmatch(name) or len(table.columns) == 1 or (name == "1" and "2" in table.columns):
        return False
    return all(map(str.isdigit, first)) and len(set(first)) == len(first)
