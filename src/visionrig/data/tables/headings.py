"""The headings that people give their columns, and how the row of headings is told from the rest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.tables.table import Table, folded
from visionrig.errors import UserError, some
from visionrig.system.console import log

# In each tuple, an earlier heading is preferred to a later one.
PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
IDS = ("imageid", "imagename", "imgid", "imgname", "id", "name")
LABELS = ("label", "class", "classname", "category", "target")
OTHER_LABELS = ("labels", "tags", "classes", "categories", "choice", "choices", "cls", "targets")
PARTS = ("split", "part", "set", "subset", "partition", "usage", "phase", "dataset")
PART_FLAGS = {  # the part for a true cell, and that for a false one
    **dict.fromkeys(("isvalid", "isval", "isvalidation", "valid", "val", "validation"), ("val", "train")),
    **dict.fromkeys(("istest", "test"), ("test", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage", "istrainingimg"), ("train", "test")),
}
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#NV", "#SPILL!")

Row = tuple[int, list[str]]  # a line's number, and its cells

SAMPLE = 200  # rows that show how a file is laid out


def are_usual(cells: Sequence[str]) -> bool:
    names = set(map(folded, cells))
    return bool(names & {*PATHS}) and bool(names & {*LABELS})


def names_image(cells: Sequence[str]) -> bool:
    return any(cell.lower().endswith(SUFFIXES) for cell in cells)


def is_comment(cells: Sequence[str]) -> bool:
    """A first cell may also start with # as a spreadsheet's error, a colour or a heading."""
    first = cells[0]
    if not first.startswith("#") or first in SPREADSHEET_ERRORS or (first == "#" and _width(cells) > 2):
        return False
    return not names_image(cells[:1] if first.startswith("# ") else cells)


def tabled(source: Path, rows: Sequence[Row]) -> Table:
    """Without titles above the headings, comments, blank rows, and headings that are repeated."""
    comments = [row for row in rows if row[1] and row[1][0][:1] == "#" and is_comment(row[1])]
    skipped = {line for line, _ in comments}
    rows = [row for row in rows if any(row[1]) and row[0] not in skipped]
    start, heading, width = _heading(rows[:SAMPLE]) if rows else (0, None, 0)
    body = [row for row in rows[start:] if row[1] != heading]
    if not body:
        raise UserError(f"{source} lists no images.")
    if lost := [line for line, cells in comments if line > rows[0][0] and _width(cells) == width > 1]:
        log.warning(f"{source}: skipping {len(lost):,} rows that start with #, in the lines {some(lost, 5)}")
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
        cells = [each[number] for _, each in body]
        if name or any(cells):
            columns[f"{name} ({number + 1})" if name in columns else name or str(number + 1)] = cells
    guessed = rows[start - 1][0] if heading and not are_usual(heading) else None
    return Table(source, columns, [line for line, _ in body], guessed)


def _heading(sample: Sequence[Row]) -> tuple[int, list[str] | None, int]:
    """The place of the first row of data, the headings if there are any, and the number of columns."""
    rows = [cells for _, cells in sample]
    for number, cells in enumerate(rows):
        if are_usual(cells):
            return number + 1, cells, _width(cells)
    first_image = next((number for number, cells in enumerate(rows) if names_image(cells)), None)
    width = Counter(map(_width, rows[first_image:][::-1])).most_common(1)[0][0]
    wide = [number for number, cells in enumerate(rows) if _width(cells) >= width]
    above = [
        n for n in wide if (first_image is None or n < first_image) and rows[n][0] not in SPREADSHEET_ERRORS
    ]
    if not above or (first_image is None and above[0] != wide[0]):
        return min(wide[0], len(rows) if first_image is None else first_image), None, width
    known = {*PATHS, *IDS}
    number = next((each for each in above[:5] if known & set(map(folded, rows[each]))), above[0])
    return number + 1, rows[number], _width(rows[number])


def _width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)
