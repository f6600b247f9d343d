"""Pictures and tables of what a classifier got wrong."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image

from visionrig.data.imageset import ImageSet
from visionrig.viz.charts import chart
from visionrig.viz.page import Figure, Gallery, Section, Table
from visionrig.viz.samples import Samples, highest_first
from visionrig.viz.sheets import contact_sheet, shortened

_MISTAKES_SHOWN, _PAIRS_SHOWN = 32, 10
_BINS = 15  # as in metrics=ece
_MOST_NAMED, _MOST_NUMBERED, _MOST_DRAWN = 40, 16, 1000


def confusion(classes: Sequence[str], labels: np.ndarray, guesses: np.ndarray) -> Image.Image:
    if len(present := np.unique(labels)) < len(classes) / 2:  # as when ImageNet's head scores a few classes
        numbers = np.full(len(classes), len(present))
        numbers[present] = np.arange(len(present))
        classes = [*(classes[each] for each in present), "any other"]
        labels, guesses = numbers[labels], numbers[guesses]
    size = min(len(classes), _MOST_DRAWN)  # Beyond that, neighbouring classes share a cell.
    counts = np.zeros((size, size), np.int64)
    np.add.at(counts, (labels * size // len(classes), guesses * size // len(classes)), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    with chart(7.5, 6.5) as (figure, picture):
        axes = figure.add_axes((0.19, 0.2, 0.68, 0.75), xlabel="predicted class", ylabel="true class")
        span = (-0.5, len(classes) - 0.5)
        shown = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(*span, *span[::-1]), aspect="auto")
        figure.colorbar(shown, figure.add_axes((0.89, 0.2, 0.02, 0.75)), label="share of the true class")
        if size <= _MOST_NAMED:
            names = [shortened(name, 16) for name in classes]
            axes.set_xticks(range(size), names, rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(size), names)
        if size <= _MOST_NUMBERED:
            for row, column in np.argwhere(counts):
                ink = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink)
        return picture()


def mistakes(data: ImageSet, rows: np.ndarray, guesses: np.ndarray, confidence: np.ndarray) -> Image.Image:
    """The wrong answers that the model was surest of. Many are the labels' fault."""
    wrong = np.flatnonzero(guesses != data.labels[rows])
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES_SHOWN]]
    captions = [
        f"is {data.classes[data.labels[rows[n]]]}\n{confidence[n]:.0%} for {data.classes[guesses[n]]}\n"
        + shortened(data.name(rows[n]), 18, keep_end=True)
        for n in wrong
    ]
    title = "The most confident mistakes" if len(wrong) else "No mistakes"
    return contact_sheet([data.thumbnail(row) for row in rows[wrong]], captions, title=title)


def of_guesses(
    classes: Sequence[str], samples: Samples, labels: np.ndarray, guesses: np.ndarray, confidence: np.ndarray
) -> dict[str, Section]:
    """The most confused pairs, the worst mistakes and the calibration."""

    def lines(number: int) -> list[str]:
        return [f"is {classes[labels[number]]}", f"{confidence[number]:.0%} for {classes[guesses[number]]}"]

    wrong, sizes = np.flatnonzero(labels != guesses), np.bincount(labels)
    pairs = Counter(zip(labels[wrong].tolist(), guesses[wrong].tolist(), strict=True))
    rows = [
        (classes[label], classes[guess], f"{count:,}", f"{count / sizes[label]:.1%}")
        for (label, guess), count in pairs.most_common(_PAIRS_SHOWN)
    ]
    header = "true class", "taken for", "images", "of the class"
    found: dict[str, Section] = {"pairs": Table("The most confused pairs", header, rows, 2)} if rows else {}
    cards = samples.cards(wrong[highest_first(confidence[wrong])], lines)
    note = (
        f"{len(wrong):,} of {len(labels):,} are wrong. These had the most confidence, so check their labels."
    )
    found["mistakes"] = Gallery("The worst mistakes", cards, note if cards else "There are none.")
    bins = np.ceil(confidence.astype(float) * _BINS).astype(int).clip(1, _BINS) - 1
    counts, sure, right = (np.bincount(bins, each, _BINS) for each in (None, confidence, labels == guesses))
    note = (
        f"The mean confidence is {confidence.mean():.1%}, and {right.sum() / len(labels):.1%} of the answers "
        f"are right. The expected calibration error is {np.abs(sure - right).sum() / len(labels):.1%}."
    )
    return found | {"calibration": Figure("Calibration", reliability(counts, sure, right), note)}


def reliability(counts: np.ndarray, sure: np.ndarray, right: np.ndarray) -> Image.Image:
    """From each bin's number of images, their summed confidence, and how many of them are right."""
    used, centres = counts > 0, (np.arange(len(counts)) + 0.5) / len(counts)
    with chart(8, 3.3) as (figure, picture):
        left = figure.add_axes((0.08, 0.15, 0.39, 0.8), xlabel="confidence", ylabel="share that is right")
        left.plot((0, 1), (0, 1), color="grey", linewidth=1)
        left.plot(sure[used] / counts[used], right[used] / counts[used], "o-", markersize=4)
        left.grid(alpha=0.3)
        axes = figure.add_axes((0.58, 0.15, 0.39, 0.8), xlabel="confidence", ylabel="images", xlim=(0, 1))
        axes.bar(centres, counts, 0.9 / len(counts))
        return picture()
