"""Which images an epoch holds, in which order, and where its batches end."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from visionrig.data.subset import ranks_in_class
from visionrig.randomness import Draws

# From the samples' labels and an epoch's address, the positions of the samples that the epoch holds.
Order = Callable[[np.ndarray, Draws], np.ndarray]


def fixed(labels: np.ndarray, draws: Draws) -> np.ndarray:
    return np.arange(len(labels))


def shuffled(labels: np.ndarray, draws: Draws) -> np.ndarray:
    return draws.permutation(len(labels))


def balanced(labels: np.ndarray, draws: Draws) -> np.ndarray:
    """Every class equally often. No image comes again before the rest of its class has come."""
    members, starts, sizes = _by_class(labels, draws)
    turn = np.arange(len(labels)) // len(sizes)
    seat = np.resize(draws.at("classes").permutation(len(sizes)), len(labels))
    return members[starts[seat] + turn % sizes[seat]][draws.permutation(len(labels))]


def in_laps(order: Order, count: int, labels: np.ndarray, draws: Draws) -> np.ndarray:
    """`count` positions, from as many laps of `order` as that takes."""
    laps: list[np.ndarray] = []
    found = 0
    while found < count:
        laps.append(order(labels, draws.at(len(laps))))
        found += len(laps[-1])
    return np.concatenate(laps)[:count]


def identity_batches(classes: int, members: int, labels: np.ndarray, draws: Draws) -> np.ndarray:
    """Batches of `members` images from each of `classes` classes, enough to show about every image once.

    A batch lists every class's first image, then every second one: ranks that take turns get whole classes.
    """
    listed, starts, sizes = _by_class(labels, draws)
    per_lap = len(sizes) // classes
    batches = max(1, len(labels) // (classes * members))
    laps = [draws.at("classes", lap).permutation(len(sizes)) for lap in range(-(-batches // per_lap))]
    seats = np.concatenate([lap[: per_lap * classes] for lap in laps])[: batches * classes]
    turns = repeats(seats)[:, None] * members + np.arange(members)
    chosen = listed[starts[seats, None] + turns % sizes[seats, None]]
    return chosen.reshape(batches, classes, members).swapaxes(1, 2).ravel()


def _by_class(labels: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions class by class, shuffled within each; and each class's start and size among them."""
    ranks, _ = ranks_in_class(labels, draws.at("members"))
    listed = np.lexsort((ranks, labels))
    _, starts, sizes = np.unique(labels[listed], return_index=True, return_counts=True)
    return listed, starts, sizes


def repeats(rows: np.ndarray) -> np.ndarray:
    """How often each row has come before, so that an image that comes again gets new draws."""
    if np.bincount(rows).max() == 1:
        return np.zeros_like(rows)
    order = np.argsort(rows, kind="stable")
    counts = np.empty_like(rows)
    counts[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return counts


def batch_spans(count: int, size: int, *, drop_last: bool = False, least: int = 1) -> list[tuple[int, int]]:
    """Each batch's (start, end). A leftover of fewer than `least` samples joins the batch before it."""
    edges = [*range(0, count, size), count]
    if len(edges) > 2 and count % size:
        if drop_last:
            del edges[-1]
        elif count % size < least:
            del edges[-2]
    return list(pairwise(edges))
