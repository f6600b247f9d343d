"""An audit as a table that `dataset.exclude` can read, and as a page of pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from visionrig.audit.findings import Audit
from visionrig.system.spreadsheet import write_csv
from visionrig.viz.page import Card, Gallery, write_page

HEADER = "path", "label", "suggested", "score", "problem", "duplicate_of", "exclude"

_MOST_CARDS = 96
_GOOD_AGREEMENT = 0.9


def write_table(audit: Audit, path: Path) -> None:
    """A line for each training image, the most doubtful first."""
    write_csv(path, [HEADER, *_lines(audit)])


def _lines(audit: Audit) -> Iterator[Sequence[object]]:
    data, doubts = audit.data, audit.doubts
    outliers = set(audit.outliers.tolist())
    training = audit.training
    for number in np.argsort(-doubts.scores, kind="stable") if doubts else range(len(training)):
        place = training[number]
        row = audit.rows[place]
        original = audit.originals[place]
        is_wrong = bool(doubts and doubts.flagged[number])
        is_copy = original != place
        problems = {"label": is_wrong, "duplicate": is_copy, "outlier": place in outliers}
        yield (
            data.name(row),
            data.caption(row),
            data.classes[doubts.suggested[number]] if doubts else None,
            round(float(doubts.scores[number]), 6) if doubts else None,
            " ".join(name for name, found in problems.items() if found),
            data.name(audit.rows[original]) if is_copy else None,
            "yes" if is_wrong or audit.parts[original] != "train" else "no",
        )


def summary(audit: Audit) -> str:
    copies = _copies(audit)
    across = np.count_nonzero(audit.parts[copies] != audit.parts[audit.originals[copies]])
    labels = ""
    if audit.doubts:
        labels = f"{audit.doubts.flagged.sum():,} of {len(audit.training):,} training labels look wrong. "
    if audit.doubts and audit.doubts.agreement < _GOOD_AGREEMENT:
        labels += (
            f"The model that judges them agrees with only {audit.doubts.agreement:.0%}. Unless the rest "
            "are really wrong, it is weak on these images, and many flagged labels are right. "
        )
    return (
        f"{labels}Among all {len(audit.rows):,} images, {len(copies):,} are near-duplicates "
        f"({across:,} of an image in another part), and {len(audit.outliers):,} are outliers."
    )


def write_pictures(audit: Audit, path: Path, command: str) -> None:
    data = audit.data
    galleries = []

    def card(places: Sequence[int], *more: str) -> Card:
        rows = audit.rows[list(places)].tolist()
        said = (f"{audit.parts[place]}: {data.caption(row)}" for place, row in zip(places, rows, strict=True))
        return Card(list(map(data.thumbnail, rows)), [" / ".join(said), *more], list(map(data.name, rows)))

    def add(title: str, cards: list[Card], count: int, note: str) -> None:
        shown = f" These are the first {len(cards):,} of {count:,}." if count > len(cards) else ""
        galleries.append(Gallery(title, cards, note + shown if count else "None was found."))

    if doubts := audit.doubts:
        order = np.argsort(-doubts.scores, kind="stable")
        wrong = order[doubts.flagged[order]]
        training = audit.training
        cards = []
        for number in wrong[:_MOST_CARDS]:
            suggestion = f"suggested: {data.classes[doubts.suggested[number]]}"
            cards.append(card([training[number]], suggestion, f"doubt: {doubts.scores[number]:.2f}"))
        add("Doubtful labels", cards, len(wrong), "The table marks them to be left out of training.")
    copies = _copies(audit)
    cards = [card([place, audit.originals[place]]) for place in copies[: _MOST_CARDS // 2]]
    note = "Pairs across parts come first, as they flatter the scores. The table marks their training image."
    add("Near-duplicates", cards, len(copies), note)
    cards = [card([place]) for place in audit.outliers[: _MOST_CARDS // 2]]
    note = "They are unlike all other images. The table does not mark them."
    add("Outliers", cards, len(audit.outliers), note)
    write_page(path, "Audit", summary(audit), command, galleries)


def _copies(audit: Audit) -> np.ndarray:
    """Those of an image in another part come first."""
    places = np.flatnonzero(audit.originals != np.arange(len(audit.rows)))
    return places[np.argsort(audit.parts[places] == audit.parts[audit.originals[places]], kind="stable")]
