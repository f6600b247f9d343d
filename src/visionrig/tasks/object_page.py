"""The sections of a run's page that explain a detector's errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from visionrig.data.loading.loader import Loader
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.spatial import resized_copy
from visionrig.metrics.classification import count_guesses, precision_recall_f1
from visionrig.metrics.detection import RIGHT, SIZES, Matches, Measure, count_objects, curves_by_class
from visionrig.metrics.object_errors import Errors
from visionrig.pictures import with_legend
from visionrig.runs.scores import figure
from visionrig.tasks.task import Description
from visionrig.viz import charts
from visionrig.viz.page import CARD_SIDE, Table
from visionrig.viz.samples import Scores, highest_first, pair_galleries, write_class_table
from visionrig.viz.sheets import shorten

_MOST_CURVES, _MOST_NAMED = 10, 3
_INKS = {"right": (0, 158, 115), "misnamed": (240, 228, 66), "false": (213, 94, 0), "missed": (230, 0, 230)}


@dataclass(frozen=True)
class ObjectPage:
    loader: Loader
    classes: Sequence[str]
    measure: Measure
    scored: Sequence[Matches]  # what the metrics go by
    answers: Sequence[Matches]  # what `predict` gives
    confidence: float

    @cached_property
    def _truths(self) -> list[Boxes]:
        return [self.loader.data.targets[row] for row in self.loader.rows.tolist()]

    @cached_property
    def _errors(self) -> list[Errors]:
        pairs = zip(self._truths, self.answers, strict=True)
        return [Errors.of(truth, answer, self.measure) for truth, answer in pairs]

    def describe(self, folder: Path, name: str, further: Scores) -> Description:
        """`name` is what the task calls its answers, and `further` has more columns for the classes."""
        count = len(self.classes)
        true, guessed = np.hstack([errors.confusions(background=count) for errors in self._errors])
        objects = count_objects(self.scored, count)
        right, _, given = count_guesses(true, guessed, count + 1)[:, :count]
        shares = precision_recall_f1(right, objects, given)
        del shares["f1"]
        precisions = self.measure.precisions_by_class(self.scored, count)
        columns = {"objects": objects, "ap": precisions.mean(0), "ap50": precisions[0], **shares, **further}
        missed, false = np.count_nonzero(guessed == count), np.count_nonzero(true == count)
        misnamed = objects.sum() - right.sum() - missed
        note = (
            f"Above a confidence of {self.confidence:.3g}, the model finds {right.sum():,} of "
            f"{objects.sum():,} objects, misnames {misnamed:,}, and gives {false:,} false answers."
        )
        # Of two images with equally many mistakes, that whose right answers fit less well is the worse.
        counts = np.add([errors.count for errors in self._errors], list(map(_looseness, self.answers)))
        return {
            "classes": write_class_table(folder, self.classes, columns, ranked_by="ap"),
            "sizes": self._size_table(),
            "precision_recall": self._curves(objects, shares),
            "confusion": charts.confusion_matrix([*self.classes, "background"], true, guessed),
            **pair_galleries(name, self.loader, self._answer, counts, note, mistake=self._marked),
        }

    def _size_table(self) -> Table:
        rows = []
        for size, sides in SIZES.items():
            pairs = zip(self._truths, self.scored, strict=True)
            images = [self.measure.match(truth, matches.guesses, sides) for truth, matches in pairs]
            if objects := sum(len(image.objects) for image in images):
                table = self.measure.precisions_by_class(images, len(self.classes))
                rows.append([size, f"{objects:,}", figure(np.nanmean(table)), figure(np.nanmean(table[0]))])
        note = (
            "A small object's box has under 32 × 32 of the original's pixels, and a large one's over 96 × 96."
        )
        return Table("By size", ["size", "objects", "ap", "ap50"], rows, note=note)

    def _curves(self, objects: np.ndarray, shares: dict[str, np.ndarray]) -> Image.Image:
        shown = [label for label in highest_first(objects)[:_MOST_CURVES] if objects[label]]
        curves = curves_by_class(self.scored, objects)
        title = (
            "Each class" if np.count_nonzero(objects) == len(shown) else f"The {len(shown)} commonest classes"
        )
        return charts.precision_recall(
            f"{title} at an overlap of 0.5",
            [f"{shorten(self.classes[label], 18)} ({objects[label]:,})" for label in shown],
            [(*curves[label], shares["recall"][label], shares["precision"][label]) for label in shown],
        )

    def _answer(self, number: int) -> tuple[Boxes, str]:
        errors = self._errors[number]
        renamed = zip(errors.true_labels, errors.misnamed.labels, strict=True)
        kinds = {
            "missed": [self.classes[label] for label in errors.missed.labels],
            "false": [self.classes[label] for label in errors.false.labels],
            "misnamed": [f"{self.classes[true]} as {self.classes[guess]}" for true, guess in renamed],
        }
        lines = [f"{len(names)} {kind}: {_commonest(names)}" for kind, names in kinds.items() if names]
        return self.answers[number].guesses, "\n".join(lines) or "no mistake"

    def _marked(self, number: int) -> tuple[Image.Image, str]:
        original = self.loader.data.images.open(int(self.loader.rows[number]))
        picture = resized_copy(original, CARD_SIDE)
        for kind, ink in _INKS.items():
            objects: Boxes = getattr(self._errors[number], kind)
            for own in range(len(objects.boxes)):
                objects.draw_object(picture, CARD_SIDE / max(original.size), own, ink)
        return with_legend(picture, [(ink, kind) for kind, ink in _INKS.items()]), self._answer(number)[1]


def _looseness(matches: Matches) -> float:
    """The share of the overlaps at which the right guesses would be wrong."""
    verdicts = matches.verdicts[:, matches.verdicts[0] == RIGHT]
    return float(np.mean(verdicts != RIGHT)) if verdicts.size else 0


def _commonest(names: Iterable[str]) -> str:
    counted = [name for name, _ in Counter(names).most_common()]
    return ", ".join(counted[:_MOST_NAMED]) + ", …" * (len(counted) > _MOST_NAMED)
