"""The accuracy matrix: a row for each stage's end, and a column for each stage's images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from visionrig.runs.pictures import chart
from visionrig.runs.spreadsheet import nan_as_blank, write_csv

_MOST_NUMBERED = 12


def accuracies(stages: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stages that have images, and their columns. A stage that was still to come has NaN."""
    present = np.unique(stages)
    return present, np.stack([right[stages == each].mean(0, np.float64) for each in present], axis=1)


def forgetting(table: np.ndarray) -> float:
    """How far a stage has fallen from its best earlier accuracy, on average over all stages but the last."""
    earlier = ~np.isnan(table[-2])
    drops = np.nanmax(table[:-1, earlier], axis=0) - table[-1, earlier]
    return float(drops.mean()) if len(drops) else 0.0


def write(path: Path, names: Sequence[str], table: np.ndarray) -> None:
    rows = [(name, *nan_as_blank(row)) for name, row in zip(names, table.tolist(), strict=True)]
    write_csv(path, [("after", *names), *rows])


def picture(names: Sequence[str], table: np.ndarray) -> Image.Image:
    with chart(6, 5) as (figure, render):
        axes = figure.add_axes((0.17, 0.12, 0.68, 0.83), xlabel="scored on", ylabel="after learning")
        shown = axes.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        figure.colorbar(shown, figure.add_axes((0.87, 0.12, 0.025, 0.83)), label="top-1")
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(~np.isnan(table)) if len(names) <= _MOST_NUMBERED else ():
            ink = "white" if table[row, column] > 0.5 else "black"
            axes.text(column, row, f"{table[row, column]:.1%}", ha="center", va="center", color=ink)
        return render()
