"""A table as columns of text, whichever kind of file it came from, and how its headings are found."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from visionrig.data.stores.decode import SUFFIXES
from visionrig.errors import UserError, some, suggest
from visionrig.system.console import log

# In each tuple, an earlier heading is preferred to a later one.
PATH_HEADINGS = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
ID_HEADINGS = ("imageid", "imagename", "imgid", "imgname", "id", "name")
LABEL_HEADINGS = ("label", "class", "classname", "category", "target")
OTHER_LABEL_HEADINGS = ("labels", "tags", "classes", "categories", "choice", "choices", "cls", "targets")
PART_HEADINGS = ("split", "part", "set", "subset", "partition", "usage", "phase", "dataset")
PART_FLAGS = {  # the part for a true cell, and that for a false one
    **dict.fromkeys(("isvalid", "isval", "isvalidation", "valid", "val", "validation"), ("val", "train")),
    **dict.fromkeys(("istest", "test"), ("test", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage", "istrainingimg"), ("train", "test")),
}
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#NV", "#SPILL!")

Row = tuple[int, list[str]]  # a line's number, and its cells

SAMPLE = 200  # rows that show how a file is laid out


@dataclass(frozen=True)
class TextTable:
    source: Path
    columns: Mapping[str, list[str]]  # A column without a heading is called by its number, from 1.
    lines: Sequence[int]  # where each row stands in the file
    heading_line: int | None = None  # that of the headings, if those were only guessed to be no row

    @classmethod
    def of_records(cls, source: Path, records: Sequence[Mapping[str, Any]]) -> Self:
        names = dict.fromkeys(name for record in records for name in record)
        columns = {name: [cell_text(record.get(name)) for record in records] for name in names}
        return cls(source, columns, range(1, len(records) + 1))

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        unit = "line" if self.source.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl") else "row"
        return f"{self.source}, {unit} {self.lines[row]}"

    def find(self, names: Iterable[object]) -> str | None:
        """The heading of the first of these that it has. Case, spaces and punctuation need not match."""
        loose = {folded(heading): heading for heading in reversed(list(self.columns))}
        found = (name if name in self.columns else loose.get(folded(name)) for name in map(str, names))
        return next(filter(None, found), None)

    def require(self, name: object, key: str) -> str:
        if (found := self.find([name])) is None:
            raise UserError(f"{key}: {self.source} has no column '{name}'. {suggest(name, self.columns)}")
        return found

    def only(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self):
            return self
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def without_heading(self) -> Self:
        """What was taken for the headings is its first row."""
        assert self.heading_line
        columns = {str(n): [name, *cells] for n, (name, cells) in enumerate(self.columns.items(), start=1)}
        return replace(self, columns=columns, lines=[self.heading_line, *self.lines], heading_line=None)


def folded(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold()) or heading


def cell_text(value: Any) -> str:
    """A typed value as a CSV file would have it."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def are_usual(cells: Sequence[str]) -> bool:
    names = set(map(folded, cells))
    return bool(names & {*PATH_HEADINGS}) and bool(names & {*LABEL_HEADINGS})


def names_image(cells: Sequence[str]) -> bool:
    return any(cell.lower().endswith((*SUFFIXES, ".npy")) for cell in cells)


def is_comment(cells: Sequence[str]) -> bool:
    """A first cell may also start with # as a spreadsheet's error, a colour or a heading."""
    first = cells[0]
    if not first.startswith("#") or first in SPREADSHEET_ERRORS or (first == "#" and _width(cells) > 2):
        return False
    return not names_image(cells[:1] if first.startswith("# ") else cells)


def table_of_rows(source: Path, rows: Sequence[Row]) -> TextTable:
    """Without titles above the headings, comments, blank rows, and headings that are repeated."""
    comments = [row for row in rows if row[1] and row[1][0][:1] == "#" and is_comment(row[1])]
    skipped = {line for line, _ in comments}
    rows = [row for row in rows if any(row[1]) and row[0] not in skipped]
    start, heading, width = _heading(rows[:SAMPLE]) if rows else (0, None, 0)
    # Below the first line, a full row whose first cell is one word such as #17 has an id, and is no comment.
    full = [row for row in comments if rows and row[0] > rows[0][0] and _width(row[1]) == width > 1]
    if with_ids := [row for row in full if re.fullmatch(r"#\S+", row[1][0])]:
        rows = rows[:start] + sorted(rows[start:] + with_ids)
    body = [row for row in rows[start:] if row[1] != heading]
    body = _without_units_and_total(body)
    if not body:
        raise UserError(f"{source} lists no images.")
    if lost := sorted({line for line, _ in full} - {line for line, _ in with_ids}):
        log.info(f"{source}: {len(lost):,} rows are commented out with #, in the lines {some(lost, 5)}")
    for line, cells in body:
        if len(cells) != width:
            if any(cells[width:]):
                raise UserError(
                    f"{source}, line {line}: cannot tell the columns among {cells}, as the table has "
                    f"{width}. Give each column a heading, and quote any cell that holds the separator."
                )
            cells += [""] * (width - len(cells))
    columns: dict[str, list[str]] = {}
    for number, name in enumerate(heading[:width] if heading else [""] * width):
        cells = [row[number] for _, row in body]
        if name or any(cells):
            columns[f"{name} ({number + 1})" if name in columns else name or str(number + 1)] = cells
    guessed = rows[start - 1][0] if heading and not are_usual(heading) else None
    return TextTable(source, columns, [line for line, _ in body], guessed)


def _without_units_and_total(body: list[Row]) -> list[Row]:
    """Among rows that name image files, the first may give the columns' units, and the last their sums."""
    if len(body) > 2 and names_image(body[1][1]) and names_image(body[-2][1]):
        first, last = body[0][1], body[-1][1]
        has_units = not names_image(first) and not first[0] and not any(map(str.isdigit, first))
        has_total = not names_image(last) and bool({"total", "totals", "sum"} & set(map(folded, last)))
        return body[has_units : len(body) - has_total]
    return body


def _heading(sample: Sequence[Row]) -> tuple[int, list[str] | None, int]:
    """The place of the first row of data, the headings if there are any, and the number of columns."""
    rows = [cells for _, cells in sample]
    for number, cells in enumerate(rows):
        if are_usual(cells):
            return number + 1, cells, _width(cells)
    first_image = next((number for number, cells in enumerate(rows) if names_image(cells)), None)
    width = Counter(map(_width, rows[first_image:][::-1])).most_common(1)[0][0]
    end = len(rows) if first_image is None else first_image
    wide = [number for number, cells in enumerate(rows) if _width(cells) >= width]
    above = [number for number in wide if number < end and rows[number][0] not in SPREADSHEET_ERRORS]
    if not above or (first_image is None and above[0] != wide[0]):
        return min(wide[0], end), None, width
    known = {*PATH_HEADINGS, *ID_HEADINGS}
    number = next((row for row in above[:5] if known & set(map(folded, rows[row]))), above[0])
    return number + 1, rows[number], _width(rows[number])


def _width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)
