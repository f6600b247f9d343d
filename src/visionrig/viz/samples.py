"""The scored samples of a part, and the galleries and tables that a run's page shows of them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.spatial import Annotation
from visionrig.errors import some
from visionrig.runs.scores import figure
from visionrig.system.spreadsheet import write_csv
from visionrig.system.threads import map_in_threads
from visionrig.viz.page import CARD_SIDE, Card, Gallery, Note, Table

_MOST_CARDS = 24
_TYPICAL_PAIRS, _WORST_PAIRS = 8, 6  # The model runs again on each of these images.
_MOST_UNSORTED, _MOST_ROWS, _MOST_SHOWN = 30, 1000, 15
IN_PAIRS = "The truth is on the left, and the model's answer on the right."

Scores = Mapping[str, Sequence[Any] | np.ndarray]  # by column
# From a sample's number to the model's answer, and a line about that.
Guess = Callable[[int], tuple[Annotation | Image.Image, str]]


class Samples(list[tuple[ImageSet, int]]):
    """Each one's set and row. They are numbered as a task's records are: through each loader in turn."""

    def __init__(self, loaders: Sequence[Loader]) -> None:
        super().__init__((loader.data, row) for loader in loaders for row in loader.rows.tolist())

    def cards(self, numbers: np.ndarray, lines: Callable[[int], Sequence[str]]) -> list[Card]:
        """One for each of the first few of these samples."""

        def card(number: int) -> Card:
            data, row = self[number]
            return Card([data.kind.picture(data, row, CARD_SIDE)], lines(number), [data.name(row)])

        return map_in_threads(card, numbers[:_MOST_CARDS].tolist(), threads=torch.get_num_threads())


def constant_answer(answer: str, metric: str, score: float) -> Note:
    return Note("A constant answer", f"Always answering {answer} would score {metric} {figure(score)}.")


def highest_first(values: np.ndarray) -> np.ndarray:
    return np.argsort(-values, kind="stable")


def typical_samples(loader: Loader, count: int) -> np.ndarray:
    return np.flatnonzero(np.isin(loader.rows, loader.some_rows(count)))


def single_batch(loader: Loader, number: int) -> Batch:
    return next(loader.only(loader.rows[[number]]).batches())


def pair_galleries(
    name: str, loader: Loader, guess: Guess, errors: np.ndarray, note: str = "", mistake: Guess | None = None
) -> dict[str, Gallery]:
    """True annotations beside the model's: for the images with the highest `errors`, and for typical ones.

    The former show `mistake` in place of `guess`, if it is given.
    """

    def card(number: int, guess: Guess = guess) -> Card:
        data = loader.data
        row = int(loader.rows[number])
        answer, line = guess(number)
        original = data.images.open(row)  # only now, so that a large image is not in memory twice
        if isinstance(answer, Annotation):
            answer = answer.drawn(original, data.classes, CARD_SIDE)
        truth = data.targets[row].drawn(original, data.classes, CARD_SIDE)
        return Card([truth, answer], line.split("\n"), [data.name(row)])

    worst = [
        card(number, mistake or guess) for number in highest_first(errors)[:_WORST_PAIRS] if errors[number]
    ]
    typical = [card(number) for number in typical_samples(loader, _TYPICAL_PAIRS)]
    return {
        "mistakes": Gallery(f"The worst {name}", worst, f"{note} {IN_PAIRS}".strip()),
        name: Gallery(f"Typical {name}", typical, IN_PAIRS, is_saved=True),
    }


def write_class_table(folder: Path, classes: Sequence[str], columns: Scores, **options: Any) -> Table:
    """The first of the columns says how often each class occurs."""
    counted_by = next(iter(columns))
    columns = {"class": classes, **columns}
    return write_score_table(folder / "classes.csv", "By class", columns, counted_by, **options)


def write_score_table(
    file: Path,
    title: str,
    columns: Scores,
    counted_by: str | None = None,
    ranked_by: str | None = None,
    file_only: Collection[str] = (),
) -> Table:
    """Write scores by class, number or stage as a CSV file, and return them as the page shows them.

    The page leaves out a row whose `counted_by` is 0. Of many rows, the lowest `ranked_by` comes first.
    """
    lists = (values.tolist() if isinstance(values, np.ndarray) else values for values in columns.values())
    rows = [dict(zip(columns, map(_nan_as_none, row), strict=True)) for row in zip(*lists, strict=True)]
    write_csv(file, [list(columns), *(list(row.values()) for row in rows)])

    notes = []
    shown = _MOST_UNSORTED
    present = [row for row in rows if counted_by is None or row[counted_by]]
    if absent := [next(iter(row.values())) for row in rows if counted_by and not row[counted_by]]:
        notes.append(f"No scored image shows {some(absent, 5)}.")
    if ranked_by and len(present) > _MOST_UNSORTED:
        present.sort(key=lambda row: row[ranked_by] or 0)
        notes.append(f"The lowest {ranked_by} comes first.")
        shown = _MOST_SHOWN
    if len(present) > _MOST_ROWS:
        notes.append(f"{file.name} has all {len(present):,}.")
    header = [name for name in columns if name not in file_only]
    cells = [[_cell(row[name]) for name in header] for row in present[:_MOST_ROWS]]
    return Table(title, header, cells, note=" ".join(notes), shown=shown)


def _nan_as_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _cell(value: str | float | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return figure(value) if isinstance(value, float) else value or "–"
