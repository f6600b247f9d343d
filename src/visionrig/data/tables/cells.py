"""What the cells of a column mean: a label, tags, yes or no, a number, or a part."""

import ast
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar
from unicodedata import normalize

import numpy as np

from visionrig.data.files import part_in
from visionrig.data.imageset import UNLABELLED_PART
from visionrig.data.tables.table import PART_FLAGS, SPREADSHEET_ERRORS, TextTable, folded
from visionrig.data.targets.labels import label_text
from visionrig.errors import UserError

T = TypeVar("T")

_FLAGS = dict.fromkeys(("true", "yes", "y", "x"), True) | dict.fromkeys(("false", "no", "n"), False)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_OTHER_PARTS = {"trainval": "train", "unlabelled": UNLABELLED_PART, "unlabeled": UNLABELLED_PART}


def parse_column(table: TextTable, column: str, parse: Callable[[str], T | None], expected: str) -> list[T]:
    """Each different cell is parsed once. `parse` gives None for one that is not what is `expected`."""
    cells = table.columns[column]
    values = {}
    for cell in dict.fromkeys(cells):
        if cell in SPREADSHEET_ERRORS or (value := parse(cell)) is None:
            raise UserError(
                f"{table.place(cells.index(cell))}: expected {expected} in the column '{column}', but found "
                f"{repr(cell[:80]) if cell else 'nothing'}."
            )
        values[cell] = value
    return [values[cell] for cell in cells]


def texts(table: TextTable, column: str, expected: str) -> list[str]:
    return parse_column(table, column, lambda cell: label_text(cell) or None, expected)


def flag(cell: str) -> bool | None:
    value = number(cell, "," if "," in cell else ".")
    return bool(value) if value in (0, 1) else _FLAGS.get(cell.lower())


def is_uncertain(cell: str) -> bool:
    return cell.lower() in ("?", "u", "uncertain", "unknown", "maybe") or as_numbers([cell]) == [-1]


def are_flags(cells: Iterable[str]) -> bool:
    return all(flag(cell) is not None or is_uncertain(cell) for cell in set(cells) - {""})


def flags(table: TextTable, column: str, uncertain: int | None, blank: int | None) -> list[int]:
    """1, 0, or else what has been decided for an uncertain or a blank cell."""

    def parse(cell: str) -> int | None:
        if not cell:
            return blank
        return uncertain if is_uncertain(cell) else flag(cell)

    return parse_column(table, column, parse, "0 or 1")


def number(cell: str, decimal: str = ".") -> float | None:
    grouping = "," if decimal == "." else "."
    # Accountants write a negative number as (5) or 5-.
    cell = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", normalize("NFKC", cell))
    cell = re.sub(rf"(?<=\d)[{grouping} '](?=\d{{3}}(?!\d))", "", cell).replace("−", "-")
    with suppress(ValueError):
        if grouping not in cell and "_" not in cell and abs(value := float(cell.replace(",", "."))) < 1e38:
            return value
    return None


def decimal_mark(cells: Collection[str]) -> str | None:
    """None if the column could be read either way, as one that has only 1,234."""
    commas = [cell for cell in cells if "," in cell]
    if any(cell.rfind(",") > cell.rfind(".") and not _THOUSANDS.fullmatch(cell) for cell in commas):
        return ","
    return "." if not commas or any("." in cell for cell in cells) else None


def numbers(table: TextTable, column: str) -> np.ndarray:
    cells = table.columns[column]
    if (mark := decimal_mark(set(cells))) is None:
        row = next(row for row, cell in enumerate(cells) if "," in cell)
        raise UserError(
            f"{table.place(row)}: the comma in '{cells[row]}' may mark decimals or thousands. Write the "
            f"column '{column}' with a decimal point, and without commas."
        )
    return np.array(parse_column(table, column, lambda cell: number(cell, mark), "a number"))


def as_numbers(cells: Collection[str]) -> list[float] | None:
    mark = decimal_mark(cells) or "."
    values = [math.nan if (value := number(cell, mark)) is None else value for cell in cells if cell]
    return values if values and not np.isnan(values).any() else None


def separator_of(cells: Collection[str]) -> str:
    """Tags are separated by spaces, unless some cell has another mark or is a list."""
    plain = [cell for cell in cells if _listed(cell) is None]
    marks = (mark for mark in "|;," if any(mark in cell for cell in plain))
    return next(marks, " " if len(plain) == len(cells) else "|")


def tags_in(cell: str, separator: str) -> tuple[str, ...]:
    listed = _listed(cell)
    pieces = cell.split(separator.strip() or None) if listed is None else listed
    return tuple(dict.fromkeys(filter(None, map(label_text, pieces))))


def _listed(cell: str) -> Sequence[object] | None:
    """A list as JSON or Python writes it, or Label Studio's {"choices": […]}."""
    for parse in (json.loads, ast.literal_eval) if cell.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, KeyError, TypeError, RecursionError):
            # numpy prints its arrays without commas.
            value = parse(cell if "," in cell else re.sub(r"(?<=['\"])\s+(?=['\"])", ", ", cell))
            return list(value["choices"] if isinstance(value, dict) else value)
    return cell[1:-1].replace(",", " ").split() if re.fullmatch(r"\[[\w ,.-]*\]", cell) else None


def look_like_tags(cells: Collection[str]) -> bool:
    """Whether these different cells combine a few tags, rather than name classes in several words."""
    separator = separator_of(cells)
    if as_numbers(cells) or not any(len(tags_in(cell, separator)) > 1 for cell in cells):
        return False
    written = {tags_in(cell, separator) for cell in cells if cell}
    sets = set(map(frozenset, written))
    alone = {tags[0] for tags in written if len(tags) == 1}
    return (
        separator == "|"
        or len(sets) < len(written)
        or len(sets) > len(frozenset().union(*sets))
        or any(len(tags) > 1 and tags <= alone for tags in sets)
    )


def part_of(cell: str, column: str) -> str | None:
    if (meaning := PART_FLAGS.get(folded(column))) and (value := flag(cell)) is not None:
        return meaning[not value]
    return _OTHER_PARTS.get(folded(cell)) or part_in(normalize("NFKC", cell))


def parts(table: TextTable, column: str) -> list[str]:
    expected = "train, val or test (or true and false, under a heading such as is_valid)"
    return parse_column(table, column, lambda cell: part_of(cell, column), expected)
