"""Reading a table from any kind of file."""

import json
from pathlib import Path
from typing import Any

from visionrig.data.tables.delimited import read_delimited
from visionrig.data.tables.headings import tabled
from visionrig.data.tables.table import Table, cell_text
from visionrig.data.text import read_text
from visionrig.errors import UserError, require_extra, some
from visionrig.system.console import log

TEXT = (".txt", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (*TEXT, *_WORKBOOKS, ".parquet", ".jsonl")


def read_table(file: Path) -> Table:
    suffix = file.suffix.lower()
    readers = {".parquet": _parquet, ".jsonl": _json_lines, **dict.fromkeys(_WORKBOOKS, _workbook)}
    if not len(table := readers.get(suffix, read_delimited)(file)):
        raise UserError(f"{file} lists no images.")
    return table


def _workbook(file: Path) -> Table:
    require_extra("python_calamine", "excel", "Reading a workbook")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(file) as book:
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise UserError(f"Cannot read the workbook {file}: {error}.") from None
    longest = max(sheets, key=lambda name: len(sheets[name]))
    if others := [name for name, rows in sheets.items() if rows and name != longest]:
        log.warning(f"{file}: reading its longest sheet, '{longest}', and not {some(others)}")
    return tabled(
        file, [(line, list(map(cell_text, row))) for line, row in enumerate(sheets[longest], start=1)]
    )


def open_parquet(file: Path) -> Any:
    require_extra("pyarrow", "parquet", "Reading Parquet")
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        return ParquetFile(file, pre_buffer=False)
    except (ArrowException, OSError) as error:
        raise UserError(
            f"{file} is damaged, or is not Parquet: {error} If it comes from git, run `git lfs pull`."
        ) from None


def plain_columns(parquet: Any) -> dict[str, list[str]]:
    """Those that hold no bytes."""
    names = [each.name for each in parquet.schema_arrow if "binary" not in str(each.type)]
    columns = parquet.read(names, use_threads=False).to_pydict()
    return {name: list(map(cell_text, cells)) for name, cells in columns.items()}


def _parquet(file: Path) -> Table:
    with open_parquet(file) as parquet:
        return Table(file, plain_columns(parquet), range(1, parquet.metadata.num_rows + 1))


def _json_lines(file: Path) -> Table:
    records = []
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        try:
            records += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise UserError(f"{file}, line {number}: expected a JSON object.") from None
    return Table.of_records(file, records)
