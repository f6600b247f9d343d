"""A run's report.html: its scores with their intervals, and what its task has found."""

import math
import shlex
from collections.abc import Iterator, Mapping

import numpy as np

from visionrig.reports.comparable import PART_NAMES
from visionrig.reports.estimates import RISK, Estimate, critical
from visionrig.reports.units import Unit
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import read_per_image
from visionrig.runs.scores import HIGHER_IS_BETTER, figure, worth_showing
from visionrig.system.spreadsheet import read_csv
from visionrig.viz.page import Section, Table, write_page

_TABLES = {"classes.csv": "By class", "numbers.csv": "By number", "matrix.csv": "After each stage"}
_COUNTS, _RANKED_BY, _HIDDEN = ("images", "objects", "pixels"), ("f1", "iou", "ap"), ("accuracy", "colour")
_MOST_UNSORTED, _MOST_ROWS, _MOST_SHOWN = 30, 1000, 15


def write_run_page(
    folder: RunFolder, metrics: Mapping[str, float], scored: Mapping[str, int], found: Mapping[str, Section]
) -> None:
    """`scored` counts the images of each part. What has been `found` is about the last of those."""
    provenance, rest = folder.provenance(), dict(found)
    choices, shown = provenance.choices, worth_showing(metrics, len(folder.result().output_classes))
    model = provenance.settings.get("model.name") or choices["model"]
    lead = f"The task is {choices['task']}, and the model is {model}."
    if scored:
        part = list(scored)[-1]
        lead += f" The tables and the mistakes are those of the {scored[part]:,} {PART_NAMES[part]} images."
    else:
        lead += " Nothing was scored, because the run has no validation or test images."
    sections: list[Section] = [_scores(folder, shown, scored)] if shown else []
    sections += [rest.pop("curves")] if "curves" in rest else []
    sections += [*_tables(folder), *rest.values()]
    write_page(folder.page, folder.path.name, lead, shlex.join(provenance.overrides), sections)


def interval(values: np.ndarray) -> tuple[float, float]:
    """The 95 % interval of their mean. For right and wrong it is Wilson's, which also holds near 0 and 1."""
    count, mean = len(values), float(values.mean(dtype=float))
    if values.dtype != bool:
        margin = critical(count - 1, RISK) * float(values.std(ddof=1, dtype=float)) / math.sqrt(count)
        return mean - margin, mean + margin
    weight = critical(math.inf, RISK) ** 2 / count
    margin = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return (mean + weight / 2 - margin) / (1 + weight), (mean + weight / 2 + margin) / (1 + weight)


def _scores(folder: RunFolder, metrics: Mapping[str, float], scored: Mapping[str, int]) -> Table:
    result, rows = folder.result(), []
    names = dict.fromkeys(key.partition("/")[2] for key in metrics if key.partition("/")[0] in scored)
    for name in sorted(names, key=lambda name: name != result.monitor.metric):
        higher = result.directions.get(name, HIGHER_IS_BETTER.get(name.partition("_")[0]))
        keys = [f"{part}/{name}" for part in scored]
        values = [Estimate(1, metrics[key]) for key in keys if math.isfinite(metrics.get(key, math.nan))]
        percent = Unit.of(name, HIGHER_IS_BETTER.get(name, higher), values).percent
        cells = (_with_interval(metrics.get(key), read_per_image(folder, key), percent) for key in keys)
        rows.append([f"{name} (%)" if percent else name, *(each for pair in cells for each in pair)])
    header = ["metric", *(each for part in scored for each in (PART_NAMES[part], "95 % interval"))]
    note = "The intervals allow for other images of the same kind. They do not allow for other seeds."
    return Table("Scores", header, rows, note=note)


def _with_interval(value: float | None, per_image: np.ndarray | None, percent: bool) -> tuple[str, str]:
    def text(number: float) -> str:
        return _percent(min(max(number, 0), 1)) if percent else figure(number)

    ends = "–" if per_image is None else " to ".join(map(text, interval(per_image)))
    return "–" if value is None else text(value), ends


def _percent(share: float) -> str:
    return f"{100 * share:.2g}" if 0 < share < 0.001 else f"{100 * share:.1f}"


def _tables(folder: RunFolder) -> Iterator[Table]:
    """Those that the task has written. Of many classes, the worst come first."""
    for file, title in _TABLES.items():
        if not (path := folder.path / file).exists() or len(lines := read_csv(path)) < 2:
            continue
        header, notes = lines[0], []
        rows = [dict(zip(header, line, strict=False)) for line in lines[1:]]
        present = [row for row in rows if not any(row.get(name) == "0" for name in _COUNTS)]
        if absent := len(rows) - len(present):
            notes.append(f"The images show none of {absent:,} further classes.")
        key = next((name for name in _RANKED_BY if name in header), None)
        if is_sorted := bool(key and len(present) > _MOST_UNSORTED):
            present.sort(key=lambda row: _number(row.get(str(key), "")) or 0)
            notes.append(f"The lowest {key} comes first.")
        if len(present) > _MOST_ROWS:
            notes.append(f"{file} has all {len(present):,}.")
        columns = [name for name in header if not (key and name in _HIDDEN)]
        cells = [
            [row.get(columns[0], ""), *(_cell(row.get(name, "")) for name in columns[1:])]
            for row in present[:_MOST_ROWS]
        ]
        shown = _MOST_SHOWN if is_sorted else _MOST_UNSORTED
        yield Table(title, columns, cells, note=" ".join(notes), shown=shown)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _cell(text: str) -> str:
    if (number := _number(text)) is None:
        return text or "–"
    return f"{int(text):,}" if text.isdecimal() else figure(number)
