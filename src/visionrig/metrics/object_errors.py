"""What went wrong in one image: which objects were missed or misnamed, and which guesses are false."""

from dataclasses import dataclass

import numpy as np

from visionrig.data.targets.boxes import Boxes
from visionrig.metrics.detection import OVERLAPS, RIGHT, WRONG, Matches, Measure


@dataclass(frozen=True)
class Errors:
    right: Boxes  # These three are guesses.
    misnamed: Boxes
    false: Boxes
    missed: Boxes
    true_labels: np.ndarray  # of the misnamed

    @classmethod
    def of(cls, truth: Boxes, matches: Matches, measure: Measure) -> "Errors":
        """A wrong guess that fits an object which was not found has misnamed it."""
        is_missed = measure.counted(truth)
        is_missed[matches.partners[matches.partners >= 0]] = False
        wrong = matches.guesses.only(matches.verdicts[0] == WRONG)
        partners = np.full(len(wrong.boxes), -1)
        for number, overlaps in enumerate(measure.overlaps(truth, wrong)):
            if (overlaps * is_missed).max(initial=0) >= OVERLAPS[0]:
                partners[number] = (overlaps * is_missed).argmax()
                is_missed[partners[number]] = False
        return cls(
            right=matches.guesses.only(matches.verdicts[0] == RIGHT),
            misnamed=wrong.only(partners >= 0),
            false=wrong.only(partners < 0),
            missed=truth.only(is_missed),
            true_labels=truth.labels[partners[partners >= 0]],
        )

    @property
    def count(self) -> int:
        return len(self.misnamed.boxes) + len(self.false.boxes) + len(self.missed.boxes)

    def confusions(self, background: int) -> np.ndarray:
        """[2, K] of a true and a guessed class for each object and each false guess."""
        pairs = [
            (self.right.labels, self.right.labels),
            (self.true_labels, self.misnamed.labels),
            (np.full(len(self.false.boxes), background), self.false.labels),
            (self.missed.labels, np.full(len(self.missed.boxes), background)),
        ]
        return np.hstack(pairs).astype(np.int64)
