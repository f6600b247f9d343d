"""Which guessed boxes are right, and the confidence that best tells them from the wrong ones."""

from collections.abc import Sequence

import numpy as np

from visionrig.data.targets.boxes import Boxes

RIGHT, WRONG, IGNORED = 1, 0, -1
_LEAST_OVERLAP = 0.5


def verdicts(truth: Boxes, guess: Boxes) -> np.ndarray:
    """For guesses that come surest first. As for COCO's AP50, each object makes only one of them right."""
    found, ignored = np.full(len(guess.boxes), WRONG), truth.ignored
    ours, theirs = guess.boxes[:, None].astype(float), truth.boxes[None].astype(float)
    starts, ends = np.maximum(ours[..., :2], theirs[..., :2]), np.minimum(ours[..., 2:], theirs[..., 2:])
    shared, own, other = (
        (end - start).clip(min=0).prod(2)
        for start, end in ((starts, ends), np.split(ours, 2, 2), np.split(theirs, 2, 2))
    )
    union = own + other - shared
    overlaps = shared / (union if truth.crowds is None else np.where(truth.crowds, own, union))
    overlaps[guess.labels[:, None] != truth.labels] = 0
    free = ~ignored
    for number in np.flatnonzero((overlaps >= _LEAST_OVERLAP).any(1)):
        if (open_ := overlaps[number] * free).max() >= _LEAST_OVERLAP:
            found[number], free[open_.argmax()] = RIGHT, False
        elif (overlaps[number, ignored] >= _LEAST_OVERLAP).any():
            found[number] = IGNORED
    return found


def best_confidence(truths: Sequence[Boxes], guesses: Sequence[Boxes]) -> float | None:
    """That which gives the highest F1, halfway to the next box's. None if no guess is right."""
    found = np.concatenate(list(map(verdicts, truths, guesses)))
    scores = np.concatenate([np.asarray(each.scores, float) for each in guesses])[found != IGNORED]
    if not (right := found[found != IGNORED] == RIGHT).any():
        return None
    order, objects = np.argsort(-scores, kind="stable"), sum(int((~each.ignored).sum()) for each in truths)
    best = np.argmax(right[order].cumsum() / (np.arange(1, len(order) + 1) + objects))
    return round(float(np.append(scores[order], 0)[best : best + 2].mean()), 6)
