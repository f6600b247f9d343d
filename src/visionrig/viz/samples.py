"""The scored samples of a part, and galleries of those on which a model did worst."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from PIL import Image

from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.system.threads import map_in_threads
from visionrig.viz.page import Card

PAIR_SIDE = 320  # of each of two pictures that have masks, boxes or points on them
IN_PAIRS = "The truth is on the left, and the model's answer on the right."
WORST_REDONE = 6  # how many images a task may run its model on again, in order to draw them

_MOST_CARDS = 24


class Samples:
    """They are numbered as a task's records are: through each loader's rows in turn."""

    def __init__(self, loaders: Sequence[Loader]) -> None:
        self._places = [(loader, row) for loader in loaders for row in loader.rows.tolist()]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, number: int) -> tuple[ImageSet, int]:
        loader, row = self._places[number]
        return loader.data, row

    @cached_property
    def names(self) -> list[str]:
        return [loader.data.name(row) for loader, row in self._places]

    def cards(self, numbers: np.ndarray, lines: Callable[[int], Sequence[str]]) -> list[Card]:
        """One for each of the first few of these samples."""

        def card(number: int) -> Card:
            data, row = self[number]
            return Card([data.kind.picture(data, row, PAIR_SIDE)], lines(number), [self.names[number]])

        return map_in_threads(card, numbers[:_MOST_CARDS].tolist(), threads=torch.get_num_threads())

    def pair(self, number: int, guess: Callable[[Image.Image], Image.Image], line: str) -> Card:
        """The true annotation on the image, beside what `guess` draws on it."""
        data, row = self[number]
        original = data.images.open(row)
        truth = data.targets[row].drawn(original, data.classes, PAIR_SIDE)
        return Card([truth, guess(original)], [line], [self.names[number]])

    def batch(self, number: int) -> Batch:
        loader, row = self._places[number]
        return next(loader.only(np.array([row])).batches())


def highest_first(values: np.ndarray) -> np.ndarray:
    return np.argsort(-values, kind="stable")
