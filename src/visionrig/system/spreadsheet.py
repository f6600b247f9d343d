"""CSV that a spreadsheet opens as data, never as formulas."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

from visionrig.system.storage import write_text

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def csv_text(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    lines: list[str] = []
    # The writer quotes a carriage return only if its own lines end in one, so it is taken off afterwards.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter, lineterminator="\r\n")
    writer.writerows([_inert(cell) for cell in row] for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    write_text(path, csv_text(rows))


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def as_written(cell: str) -> str:
    """The text that a cell was made from."""
    return cell[1:] if cell[:1] == "'" and _inert(cell[1:]) == cell else cell
