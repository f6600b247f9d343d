"""`dataset.exclude`: leaving the images that a file lists out of training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from visionrig.data.imageset import UNLABELLED_PART, ImageSet
from visionrig.data.naming import NameIndex
from visionrig.data.tables.cells import flag
from visionrig.data.tables.formats import TABLES, read_table
from visionrig.data.tables.headings import IDS, PATHS
from visionrig.data.text import read_text
from visionrig.errors import UserError, some
from visionrig.system.console import log
from visionrig.system.spreadsheet import as_written


def without_excluded(data: ImageSet, listed: str | Sequence[str | int]) -> ImageSet:
    """Validation and test images always stay, so that runs with and without the list can be compared."""
    names = _names_in(Path(listed).expanduser()) if isinstance(listed, str) else list(map(str, listed))
    rows, unknown = NameIndex(data, range(len(data.labels))).find(names, "dataset.exclude")
    if unknown and len(unknown) == len(names):
        example = data.name(int(np.concatenate(list(data.parts.values()))[0]))
        raise UserError(f"dataset.exclude names no image of the set: {some(unknown, 3)}. It has {example}.")
    if unknown:
        log.warning(f"dataset.exclude names {len(unknown):,} images that the set lacks: {some(unknown, 3)}.")
    before = {part: data.rows(part) for part in ("train", UNLABELLED_PART) if part in data.parts}
    parts = {part: each[~np.isin(each, rows)] for part, each in before.items()}
    gone = np.intersect1d(np.concatenate([data.rows("train"), data.rows(UNLABELLED_PART)]), rows)
    if len(data.rows("train")) and not len(parts["train"]):
        raise UserError("dataset.exclude lists every training image. Keep only the rows to leave out.")
    scored = np.isin(rows, np.append(data.rows("val"), data.rows("test"))).sum()
    staying = f"; {scored:,} validation or test images that it lists stay" if scored else ""
    log.info(f"dataset.exclude leaves out {len(gone):,} training images{staying}")
    return replace(
        data, parts={**data.parts, **parts}, excluded=list(dict.fromkeys(map(data.name, gone.tolist())))
    )


def _names_in(file: Path) -> list[str]:
    """A file of lines, or a table. Of a table that has a column `exclude`, only the rows marked there."""
    if not file.is_file():
        raise UserError(f"dataset.exclude: there is no file {file}.")
    if file.suffix.lower() == ".txt" or file.suffix.lower() not in TABLES:
        lines = (line.strip() for line in read_text(file).splitlines())
        return [line for line in lines if line and line not in PATHS]
    table = read_table(file)
    heading, column = table.find((*PATHS, *IDS)), table.find(["exclude"])
    if heading is None and column is None and table.heading_line:
        table = table.without_heading()
    names = list(map(as_written, table.columns[heading or next(iter(table.columns))]))
    if column is None:
        return names
    marks = [flag(each or "no") for each in table.columns[column]]
    if None in marks:
        row = marks.index(None)
        raise UserError(
            f"{table.place(row)}: '{column}' must be yes or no, not '{table.columns[column][row]}'."
        )
    return [name for name, mark in zip(names, marks, strict=True) if mark]
