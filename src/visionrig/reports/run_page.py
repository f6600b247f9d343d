"""A run's report.html: its scores with their intervals, and what its task has found."""

import math
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from visionrig.reports.render.units import Unit
from visionrig.reports.rows import PART_NAMES
from visionrig.reports.statistics import RISK, Estimate, critical
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import read_per_image
from visionrig.runs.records import ScoredPart
from visionrig.runs.scores import HIGHER_IS_BETTER, figure, worth_showing
from visionrig.viz.page import Section, Table, write_page


def write_run_page(
    folder: RunFolder,
    metrics: Mapping[str, float],
    scored: Mapping[str, ScoredPart],
    sections: Sequence[Section],
) -> None:
    """The task's `sections` are about the last of the `scored` parts."""
    provenance = folder.provenance()
    model = provenance.settings.get("model.name") or provenance.choices["model"]
    lead = f"The task is {provenance.choices['task']}, and the model is {model}."
    if scored:
        part = list(scored)[-1]
        images = f"{scored[part].images:,} {PART_NAMES[part]} images"
        lead += f" The tables and the mistakes are those of the {images}."
    else:
        lead += " Nothing was scored, because the run has no validation or test images."
    if shown := worth_showing(metrics, len(folder.result().output_classes)):
        sections = [_scores(folder, shown, list(scored)), *sections]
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


def _scores(folder: RunFolder, metrics: Mapping[str, float], scored: Sequence[str]) -> Table:
    result = folder.result()
    rows = []
    names = dict.fromkeys(key.partition("/")[2] for key in metrics if key.partition("/")[0] in scored)
    for name in sorted(names, key=lambda name: name != result.monitor.metric):
        higher = result.directions.get(name, HIGHER_IS_BETTER.get(name.partition("_")[0]))
        keys = [f"{part}/{name}" for part in scored]
        values = [Estimate(1, metrics[key]) for key in keys if math.isfinite(metrics.get(key, math.nan))]
        percent = Unit.of(name, HIGHER_IS_BETTER.get(name, higher), values).percent
        cells = (_with_interval(metrics.get(key), read_per_image(folder, key), percent) for key in keys)
        rows.append([f"{name} (%)" if percent else name, *chain(*cells)])
    header = ["metric", *(title for part in scored for title in (PART_NAMES[part], "95 % interval"))]
    note = "The intervals allow for other images of the same kind. They do not allow for other seeds."
    return Table("Scores", header, rows, note=note)


def _with_interval(value: float | None, per_image: np.ndarray | None, percent: bool) -> tuple[str, str]:
    def text(number: float) -> str:
        return _percent(min(max(number, 0), 1)) if percent else figure(number)

    ends = "–" if per_image is None else " to ".join(map(text, interval(per_image)))
    return "–" if value is None else text(value), ends


def _percent(share: float) -> str:
    return f"{100 * share:.2g}" if 0 < share < 0.001 else f"{100 * share:.1f}"
