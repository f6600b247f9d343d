"""COCO's average precision, with the values that pycocotools gives for objects of all sizes.

Each image's guesses are matched by themselves, so any subset of the images is quickly scored again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from visionrig.data.targets.boxes import Boxes
from visionrig.metrics.overlaps import box_overlaps

RIGHT, WRONG, IGNORED = 1, 0, -1
OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
MOST_GUESSES = 100
SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}  # COCO's, as the sides of squares


@dataclass(frozen=True)
class Matches:
    """How the guesses in one image have fared."""

    guesses: Boxes  # the surest first
    verdicts: np.ndarray  # [overlaps, guesses] of RIGHT, WRONG and IGNORED
    partners: np.ndarray  # for each guess, the object that it has taken at an overlap of 0.5, or −1
    objects: np.ndarray  # the class of each true object that counts

    def above(self, confidence: float) -> "Matches":
        """Leaving out less sure guesses changes nothing for the surer ones."""
        kept = np.asarray(self.guesses.scores) > confidence
        return Matches(self.guesses.only(kept), self.verdicts[:, kept], self.partners[kept], self.objects)


@dataclass(frozen=True)
class Measure:
    """What objects are matched by: their boxes, their masks or their keypoints."""

    overlaps: Callable[[Any, Any], np.ndarray] = box_overlaps
    most_guesses: int = MOST_GUESSES  # of one class in one image, unless it has more objects than that
    lacks: Callable[[Any], np.ndarray] | None = None  # which true objects have nothing to be matched by

    def counted(self, truth: Boxes) -> np.ndarray:
        return ~(truth.ignored | self.lacks(truth) if self.lacks else truth.ignored)

    def match(self, truth: Boxes, guesses: Boxes, sides: tuple[float, float] = (0, np.inf)) -> Matches:
        """In turn, each guess takes the free object of its class that it overlaps most.

        It takes one that does not count only if there is no other. Boxes beyond the `sides` do not count.
        """
        guesses = guesses.only(np.argsort(-np.asarray(guesses.scores), kind="stable"))
        overlaps = self.overlaps(truth, guesses) * (guesses.labels[:, None] == truth.labels)
        counted = self.counted(truth) & _are_within(truth, sides)
        levels, numbers, taken = _take_in_turn(overlaps, counted, never_taken=truth.ignored)
        verdicts = np.tile(np.where(_are_within(guesses, sides), WRONG, IGNORED), (len(OVERLAPS), 1))
        verdicts[levels, numbers] = np.where(counted[taken], RIGHT, IGNORED)
        partners = np.full(len(guesses.boxes), -1)
        partners[numbers[levels == 0]] = taken[levels == 0]
        return Matches(guesses, verdicts.astype(np.int8), partners, truth.labels[counted])

    def precisions_by_class(self, images: Sequence[Matches], classes: int) -> np.ndarray:
        """[overlaps, classes] of average precisions. A class without objects has NaN."""
        _, labels, verdicts = _pool(list(map(self._limit_guesses, images)))
        objects = count_objects(images, classes)
        table = np.full((len(OVERLAPS), classes), np.nan)
        for label in np.flatnonzero(objects):
            for row, found in enumerate(verdicts[:, labels == label]):
                recalls, precisions = _curve(found, objects[label])
                table[row, label] = np.append(precisions, 0)[np.searchsorted(recalls, _RECALLS)].mean()
        return table

    def _limit_guesses(self, image: Matches) -> Matches:
        labels = image.guesses.labels
        verdicts = image.verdicts.copy()
        for label in np.flatnonzero(np.bincount(labels) > self.most_guesses):
            if np.count_nonzero(image.objects == label) <= self.most_guesses:
                verdicts[:, np.flatnonzero(labels == label)[self.most_guesses :]] = IGNORED
        return replace(image, verdicts=verdicts)


def _take_in_turn(overlaps: np.ndarray, counted: np.ndarray, never_taken: np.ndarray) -> np.ndarray:
    """[3, matches] of the place in `OVERLAPS`, the guess, and the object that it takes there."""
    guesses, objects = np.nonzero(overlaps >= OVERLAPS[0])
    shared = overlaps[guesses, objects]
    # Each guess tries its best offer first. Of equal ones, COCO takes the last.
    order = np.lexsort((-objects, -shared, ~counted[objects], guesses))
    levels, pairs = np.nonzero(shared[order] >= OVERLAPS[:, None])
    offers = np.stack([levels, guesses[order][pairs], objects[order][pairs]])
    askers = (offers[1] * len(OVERLAPS) + levels).tolist()
    wanted = np.where(never_taken[offers[2]], -1, offers[2] * len(OVERLAPS) + levels).tolist()
    accepted = []
    taken = set()
    satisfied = -1
    for offer, (asker, target) in enumerate(zip(askers, wanted, strict=True)):
        if asker != satisfied and (target < 0 or target not in taken):
            accepted.append(offer)
            taken.add(target)
            satisfied = asker
    return offers[:, accepted]


def _are_within(objects: Boxes, sides: tuple[float, float]) -> np.ndarray:
    areas = (objects.boxes[:, 2:] - objects.boxes[:, :2]).astype(float).prod(1)
    return (areas >= sides[0] ** 2) & (areas <= sides[1] ** 2)


def _curve(verdicts: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """The recall at each right guess, and the best precision that it or any higher recall has."""
    places = np.flatnonzero(verdicts[verdicts != IGNORED] == RIGHT) + 1
    hits = np.arange(1, len(places) + 1)
    return hits / objects, np.maximum.accumulate((hits / places)[::-1])[::-1]


def curves_by_class(images: Sequence[Matches], objects: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """At an overlap of 0.5."""
    _, labels, verdicts = _pool(images)
    return [_curve(verdicts[0, labels == label], max(1, count)) for label, count in enumerate(objects)]


def _pool(images: Sequence[Matches]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, the labels and the verdicts of all guesses, the surest first."""
    scores = np.concatenate([np.asarray(image.guesses.scores, float) for image in images])
    labels = np.concatenate([image.guesses.labels for image in images])
    verdicts = np.concatenate([image.verdicts for image in images], axis=1)
    order = np.argsort(-scores, kind="stable")
    return scores[order], labels[order], verdicts[:, order]


def count_objects(images: Sequence[Matches], classes: int) -> np.ndarray:
    return np.bincount(np.concatenate([image.objects for image in images]), minlength=classes)


def best_confidence(images: Sequence[Matches]) -> float | None:
    """That which gives the highest F1 at an overlap of 0.5, halfway to the next box's, if any is right."""
    scores, _, verdicts = _pool(images)
    counts = verdicts[0] != IGNORED
    hits = (verdicts[0, counts] == RIGHT).cumsum()
    if not hits.any():
        return None
    objects = sum(len(image.objects) for image in images)
    best = np.argmax(hits / (np.arange(1, len(hits) + 1) + objects))
    return round(float(np.append(scores[counts], 0)[best : best + 2].mean()), 6)
