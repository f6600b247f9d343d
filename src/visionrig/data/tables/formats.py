"""Reading a table from a workbook, Parquet, JSON lines, delimited text, or lines of `path label`."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from visionrig.data.files import part_in, read_typed_lines
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.tables.cells import as_numbers
from visionrig.data.tables.table import (
    ID_HEADINGS,
    PATH_HEADINGS,
    SAMPLE,
    Row,
    TextTable,
    are_usual,
    cell_text,
    folded,
    is_comment,
    names_image,
    table_of_rows,
)
from visionrig.errors import UserError, require_extra, some

TEXT = (".txt", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (*TEXT, *_WORKBOOKS, ".parquet", ".jsonl")

_DELIMITERS = "\t;,|"  # Of two that fit equally, the later is more likely to stand inside the cells.
_IMAGE = rf"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_PATH_THEN_LABEL = re.compile(rf'"?(.+?{_IMAGE})"?(?:\s+"?(.*?)"?)?', re.IGNORECASE)
_PATH_THEN_DELIMITER = re.compile(rf'{_IMAGE}"? *([{_DELIMITERS}])', re.IGNORECASE)

csv.field_size_limit(2**31 - 1)  # A competition's table may hold a whole mask's run lengths in one cell.


def read_table(file: Path) -> TextTable:
    suffix = file.suffix.lower()
    if suffix in _WORKBOOKS:
        table = _read_workbook(file)
    elif suffix == ".parquet":
        with open_parquet(file) as parquet:
            table = TextTable(file, plain_columns(parquet), range(1, parquet.metadata.num_rows + 1))
    elif suffix == ".jsonl":
        table = _read_json_lines(file)
    else:
        table = _read_delimited(file)
    if not len(table):
        raise UserError(f"{file} lists no images.")
    return table


def _read_workbook(file: Path) -> TextTable:
    require_extra("python_calamine", "excel", "Reading a workbook")
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets: dict[str, list[Row]] = {}
    try:
        with CalamineWorkbook.from_path(file) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                    # A cell such as #N/A would otherwise be blank, which can mean that there are no tags.
                    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                    sheets[about.name] = list(enumerate((list(map(cell_text, row)) for row in rows), start=1))
    except (CalamineError, OSError) as error:
        raise UserError(f"Cannot read the workbook {file}: {error}.") from None
    tables = {name: table_of_rows(file, sheets[name]) for name in _sheets_of_images(sheets)}
    if len(tables) == 1:
        return tables.popitem()[1]
    headings = {tuple(table.columns) for table in tables.values()}
    if len(headings) > 1 or not all(map(part_in, tables)):
        raise UserError(f"In {file}, the sheets {some(tables)} could each be the table. Hide the others.")
    columns = {
        name: [cell for table in tables.values() for cell in table.columns[name]] for name in headings.pop()
    }
    parts = [name for name, table in tables.items() for _ in table.lines]
    lines = [line for table in tables.values() for line in table.lines]
    return TextTable(file, columns | {"split": parts}, lines)


def _sheets_of_images(sheets: Mapping[str, Sequence[Row]]) -> list[str]:
    """Those that name image files, or else those that have a heading for them, or else the longest."""
    headings = {*PATH_HEADINGS, *ID_HEADINGS}
    for fits in (names_image, lambda cells: headings & set(map(folded, cells))):
        if names := [name for name, rows in sheets.items() if any(fits(cells) for _, cells in rows[:SAMPLE])]:
            return names
    return [max(sheets, key=lambda name: len(sheets[name]))]


@contextmanager
def open_parquet(file: Path) -> Iterator[Any]:
    """Damage may show only once the rows are read, so it is reported for as long as the file is open."""
    require_extra("pyarrow", "parquet", "Reading Parquet")
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(file, pre_buffer=False) as parquet:
            yield parquet
    except (ArrowException, OSError, ValueError) as error:
        raise UserError(
            f"{file} is damaged, or is not Parquet: {error} If it comes from git, run `git lfs pull`."
        ) from None


def plain_columns(parquet: Any) -> dict[str, list[str]]:
    """Those that hold no bytes."""
    names = [field.name for field in parquet.schema_arrow if "binary" not in str(field.type)]
    columns = parquet.read(names, use_threads=False).to_pydict()
    return {name: list(map(cell_text, cells)) for name, cells in columns.items()}


def _read_json_lines(file: Path) -> TextTable:
    """An object on each line, or one list of objects."""
    lines = read_typed_lines(file)
    if next(filter(str.strip, lines), "").lstrip().startswith("["):
        with suppress(ValueError, TypeError):
            return TextTable.of_records(file, list(map(dict, json.loads("".join(lines)))))
    records = {}
    for number, line in enumerate(map(str.strip, lines), start=1):
        try:
            if line and not line.startswith(("#", "/")):
                records[number] = dict(json.loads(line.rstrip(",")))
        except json.JSONDecodeError as error:
            raise UserError(
                f"{file}, line {number}: expected a JSON object. {error.msg} at column {error.colno}."
            ) from None
        except (ValueError, TypeError):
            raise UserError(f"{file}, line {number}: expected a JSON object.") from None
    return replace(TextTable.of_records(file, list(records.values())), lines=list(records))


def _read_delimited(file: Path) -> TextTable:
    lines = _read_lines(file)
    delimiter = _choose_delimiter(list(islice(filter(str.strip, lines), SAMPLE)))
    rows = list(_split_rows(lines, delimiter, file)) if delimiter else _split_at_suffix(lines, file)
    return table_of_rows(file, rows)


def read_rows(file: Path) -> Iterator[Row]:
    """Of a small text file that names no images, such as one image's points."""
    lines = _read_lines(file)
    sample = list(islice(filter(str.strip, lines), 10))
    return _split_rows(lines, _commonest_delimiter(sample) or " ", file)


def _read_lines(file: Path) -> list[str]:
    lines = read_typed_lines(file)
    if lines and re.fullmatch(r'"?sep=."?\s*', lines[0]):  # This is how Excel is told the separator.
        lines[0] = "\n"
    return lines


def _choose_delimiter(lines: list[str]) -> str | None:
    """None for lines of a path with its suffix, then spaces, and then any label."""
    for delimiter in _DELIMITERS:
        if any(map(are_usual, _sample(lines, delimiter))):
            return delimiter
    if after_paths := Counter(_PATH_THEN_DELIMITER.findall("".join(lines))):
        return after_paths.most_common(1)[0][0]
    spaced = list(filter(None, (_PATH_THEN_LABEL.fullmatch(line.strip()) for line in lines)))
    if any(match[2] for match in spaced):
        return None
    if commonest := _commonest_delimiter(lines):
        return commonest
    if spaced:
        return None
    return " " if _even_share(lines, " ") == 1 else ","


def _commonest_delimiter(lines: list[str]) -> str | None:
    best = max(_DELIMITERS, key=partial(_even_share, lines))
    return best if _even_share(lines, best) >= 0.5 else None


def _even_share(lines: list[str], delimiter: str) -> float:
    """The share of the rows that have the commonest number of cells, if that is more than one."""
    rows = _sample(lines, delimiter)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths.values(), default=0) / max(1, len(rows))


def _sample(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):
        for cells in csv.reader(map(str.strip, lines), delimiter=delimiter, skipinitialspace=True):
            if cells and not is_comment(cells):
                rows.append(cells)
    return rows


def _split_rows(lines: list[str], delimiter: str, file: Path) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first = 1
    try:
        for cells in reader:
            last = reader.line_num
            if last > first and _has_swallowed_rows(lines[first - 1 : last], cells, delimiter):
                raise csv.Error
            yield first, [cell.strip() for cell in cells]
            first = last + 1
    except csv.Error:
        raise UserError(
            f'{file}, line {first}: a cell opens a quote (") and does not close it, so the rows below would '
            "be lost. Remove the quote, or close it."
        ) from None


def _has_swallowed_rows(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """A quoted cell may span lines. But its quote must end the cell, and the lines must not be rows."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    inner = [line for cell in cells for line in cell.split("\n")[1:]]
    like_rows = len(inner) > 1 and all(line.count(delimiter) >= max(1, len(cells) - 1) for line in inner)
    return like_rows or any(map(_PATH_THEN_DELIMITER.search, inner))


def _split_at_suffix(lines: list[str], file: Path) -> list[Row]:
    rows: list[Row] = []
    above: list[str] = []  # the words of the last line above the first row
    for number, line in enumerate(map(str.strip, lines), start=1):
        if match := _PATH_THEN_LABEL.fullmatch(line):
            if not line.startswith("# "):
                rows.append((number, [match[1], match[2] or ""]))
        elif _is_stray(line) and (rows or line.startswith("#")):  # Titles stand above the first row.
            raise UserError(
                f"{file}, line {number}: expected an image's path and its label, but found {line!r}."
            )
        elif line and not rows:
            above = line.lstrip("#").split()
    columns = _as_columns([rest for _, (_, rest) in rows])
    if columns is None:
        return [(0, ["path", "label"]), *rows]
    rows = [(number, [path, *cells]) for (number, (path, _)), cells in zip(rows, columns, strict=True)]
    return [(0, above), *rows] if len(above) == len(rows[0][1]) else rows


def _as_columns(texts: list[str]) -> list[list[str]] | None:
    """What follows the paths is one label, unless it is aligned in columns or always begins with a number."""
    words = [text.split() for text in texts]
    aligned = [re.split(r"\s{2,}|\t", text) for text in texts]
    is_aligned = 2 * sum(len(cells) > 1 for cells in aligned) > len(texts)
    is_numbered = all(cells and as_numbers(cells[:1]) for cells in words)
    for cells, is_meant in ((aligned, is_aligned), (words, is_aligned or is_numbered)):
        if is_meant and len(set(map(len, cells))) == 1 and len(cells[0]) > 1:
            return cells
    return None


def _is_stray(line: str) -> bool:
    is_heading = are_usual(re.split(r"[\s,;|]+", line))
    return bool(line.strip(",;")) and not is_comment(line.split()[:1]) and not is_heading
