"""predictions.csv: what the task says of each scored image."""

from collections.abc import Mapping, Sequence
from typing import Any

from visionrig.data.loading.loader import Loader
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.system.spreadsheet import write_csv
from visionrig.tasks.task import SAMPLE, Columns, Records, Task
from visionrig.viz.samples import Samples


def write_predictions(
    folder: RunFolder, task: Task, records: Mapping[str, Records], parts: Mapping[str, Sequence[Loader]]
) -> None:
    tables: list[Columns] = []
    for part, loaders in parts.items():
        columns = of_task(task, "tabulate", records[part], samples := Samples(loaders))
        paths = [samples.names[number] for number in columns.pop(SAMPLE, range(len(samples)))]
        ours: Columns = {"part": [part] * len(paths), "path": paths}
        tables.append(
            ours | {f"predicted_{name}" if name in ours else name: columns[name] for name in columns}
        )
    header = list(dict.fromkeys(["part", "path", *(name for table in tables for name in table)]))
    lines: list[Sequence[object]] = [header]
    for table in tables:
        blank = [None] * len(table["path"])
        lines += zip(*(map(_rounded, table.get(name, blank)) for name in header), strict=True)
    write_csv(folder.predictions, lines)


def of_task(task: Task, method: str, records: Records, *more: Any) -> Any:
    """A subclass may observe other records than the method that it inherits reads. It gets `Task`'s then."""
    try:
        return getattr(task, method)(records, *more)
    except (KeyError, AttributeError) as error:
        inherited = getattr(type(task), method).__module__ != type(task).__module__
        if not inherited or type(task).__module__.startswith("visionrig."):
            raise
        log.debug(f"{type(task).__name__} lacks what its base class's {method} needs: {error!r}")
        return Task.tabulate(task, records, *more) if method == "tabulate" else {}


def _rounded(cell: object) -> object:
    """The models compute in float32, whose further digits mean nothing."""
    return float(f"{cell:.7g}") if isinstance(cell, float) else cell
