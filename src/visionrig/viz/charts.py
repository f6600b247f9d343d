"""Charts. matplotlib is imported late, because it would delay the first step."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from visionrig.viz.sheets import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED, _MOST_NAMED, _MOST_CELLS = 16, 40, 1000  # on a side of a heat map
_MOST_PANELS, _PANELS_ACROSS, _MOST_POINTS = 12, 4, 5000
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "visionrig",  # The same figure then has the same bytes.
}


@contextmanager
def chart(width: float, height: float) -> Iterator[tuple["Figure", Callable[[], Image.Image]]]:
    """A figure, and the function that renders it. pyplot is avoided: it keeps every figure alive."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = FigureCanvasAgg(Figure((width, height), dpi=100))

        def picture() -> Image.Image:
            pixels, size = canvas.print_to_buffer()
            return Image.frombytes("RGBA", size, pixels).convert("RGB")

        yield canvas.figure, picture


def curves(history: Sequence[Mapping[str, float]], metrics: Sequence[str]) -> Image.Image:
    """A panel for each metric, with its training and validation lines, and one for the learning rate."""
    panels = {metric: (f"train/{metric}", f"val/{metric}") for metric in metrics} | {"learning rate": ("lr",)}
    with chart(4 * len(panels), 3.3) as (figure, picture):
        figure.subplots_adjust(left=0.06, right=0.98, bottom=0.15, top=0.9, wspace=0.25)
        for axes, (title, keys) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            for color, key in enumerate(keys):
                if points := [(row["epoch"], row[key]) for row in history if row.get(key) is not None]:
                    marker = "." if len(points) < 30 else ""
                    axes.plot(*zip(*points, strict=True), f"C{color}{marker}-", label=key.partition("/")[0])
            axes.set(title=title, xlabel="epoch")
            axes.grid(alpha=0.3)
            if len(keys) > 1 and axes.lines:
                axes.legend(frameon=False)
        return picture()


def confusion_matrix(classes: Sequence[str], labels: np.ndarray, guesses: np.ndarray) -> Image.Image:
    present = np.unique(labels)
    if len(present) < len(classes) / 2:  # That happens when ImageNet's head scores a few classes.
        numbers = np.full(len(classes), len(present))
        numbers[present] = np.arange(len(present))
        classes = [*(classes[label] for label in present), "any other"]
        labels, guesses = numbers[labels], numbers[guesses]
    size = min(len(classes), _MOST_CELLS)  # Beyond that, neighbouring classes share a cell.
    counts = np.zeros((size, size), np.int64)
    np.add.at(counts, (labels * size // len(classes), guesses * size // len(classes)), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    titles = "predicted class", "true class", "share of the true class"
    return _heat_map(shares, classes, titles, lambda row, column: str(counts[row, column] or ""))


def accuracy_matrix(stages: Sequence[str], table: np.ndarray) -> Image.Image:
    """A row for the end of each stage, and a column for each stage's images."""
    titles = "scored on", "after learning", "top-1"
    return _heat_map(table, stages, titles, lambda row, column: f"{table[row, column]:.1%}")


def _heat_map(
    shares: np.ndarray, names: Sequence[str], titles: Sequence[str], text: Callable[[int, int], str]
) -> Image.Image:
    """`titles` are those of the columns, the rows and the colours."""
    with chart(7.5, 6.5) as (figure, picture):
        axes = figure.add_axes((0.19, 0.2, 0.68, 0.75), xlabel=titles[0], ylabel=titles[1])
        span = (-0.5, len(names) - 0.5)
        shown = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(*span, *span[::-1]), aspect="auto")
        figure.colorbar(shown, figure.add_axes((0.89, 0.2, 0.02, 0.75)), label=titles[2])
        if len(names) <= _MOST_NAMED:
            ticks = [shorten(name, 16) for name in names]
            axes.set_xticks(range(len(names)), ticks, rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), ticks)
        if len(names) <= _MOST_NUMBERED:
            for row, column in np.argwhere(~np.isnan(shares)):
                ink = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, text(row, column), ha="center", va="center", color=ink)
        return picture()


def reliability(counts: np.ndarray, sure: np.ndarray, right: np.ndarray) -> Image.Image:
    """From each bin's number of images, their summed confidence, and how many of them are right."""
    used = counts > 0
    with chart(8, 3.3) as (figure, picture):
        left = figure.add_axes((0.08, 0.15, 0.39, 0.8), xlabel="confidence", ylabel="share that is right")
        left.plot((0, 1), (0, 1), color="grey", linewidth=1)
        left.plot(sure[used] / counts[used], right[used] / counts[used], "o-", markersize=4)
        left.grid(alpha=0.3)
        axes = figure.add_axes((0.58, 0.15, 0.39, 0.8), xlabel="confidence", ylabel="images", xlim=(0, 1))
        axes.bar((np.arange(len(counts)) + 0.5) / len(counts), counts, 0.9 / len(counts))
        return picture()


def precision_recall(title: str, names: Sequence[str], curves: Sequence[tuple[Any, ...]]) -> Image.Image:
    """Each label has the recalls and the precisions of its curve, and then those at its threshold."""
    with chart(7.5, 5) as (figure, picture):
        axes = figure.add_axes((0.08, 0.1, 0.64, 0.83), xlabel="recall", ylabel="precision")
        axes.set(title=f"{title}, with a dot at the threshold", xlim=(0, 1.02), ylim=(0, 1.02))
        lines = []
        for recalls, precisions, *dot in curves:
            first = precisions[0] if len(precisions) else 0
            lines += axes.step(np.append(0, recalls), np.append(first, precisions))
            axes.plot(*dot, "o", color=lines[-1].get_color())
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.grid(alpha=0.3)
        return picture()


def predicted_against_true(
    names: Sequence[str], true: np.ndarray, guessed: np.ndarray, scores: Mapping[str, np.ndarray]
) -> Image.Image:
    """A panel for each number. A perfect model's points would lie on the diagonal."""
    count = min(len(names), _MOST_PANELS)
    step = math.ceil(len(true) / _MOST_POINTS)
    across, down = min(count, _PANELS_ACROSS), math.ceil(count / _PANELS_ACROSS)
    with chart(4.2 * across, 4.2 * down) as (figure, picture):
        figure.set_layout_engine("tight")
        for number, name in enumerate(names[:count]):
            points = true[::step, number], guessed[::step, number]
            title = f"{shorten(name, 24)}: MAE {scores['mae'][number]:.3g}, R² {scores['r2'][number]:.2f}"
            axes = figure.add_subplot(down, across, number + 1)
            axes.set(title=title, xlabel="true", ylabel="predicted")
            ends = np.min(points), np.max(points)
            axes.plot(ends, ends, color="grey", linewidth=1)
            axes.scatter(*points, s=10, alpha=0.6 if len(points[0]) < 1000 else 0.2, linewidths=0)
            axes.grid(alpha=0.3)
        return picture()
