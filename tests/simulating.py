"""Synthetic results whose truth is known, for testing what a report and a race conclude from them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from visionrig.reports.statistics import Score


@dataclass(frozen=True)
class World:
    """A run gets an image right if a sum of normal effects is positive. These are the effects' stds."""

    seeds: int
    images: int
    of_seed: float | list[float] = 0.03  # on one row; a list has one for each row
    of_image: float = 0.5  # on one row, as when a method suits some images
    of_both: float = 0.5
    shared_seed: float = 0.02  # on all rows alike
    shared_image: float = 1.0

    def hits(self, rng, accuracies):
        """[rows, seeds, images]. Over all seeds and images that there might be, each row has its accuracy."""
        rows, of_seed = len(accuracies), np.reshape(self.of_seed, (-1, 1, 1))
        effects = (
            (of_seed, (rows, self.seeds, 1)),
            (self.of_image, (rows, 1, self.images)),
            (self.of_both, (rows, self.seeds, self.images)),
            (self.shared_seed, (1, self.seeds, 1)),
            (self.shared_image, (1, 1, self.images)),
        )
        spread = np.sqrt(sum(np.square(std) for std, _ in effects))
        noise = sum(std * rng.standard_normal(shape, np.float32) for std, shape in effects)
        return ndtri(accuracies)[:, None, None] * spread + noise > 0


def scores(hits):
    """One row's, by seed."""
    return {seed: Score(float(each.mean()), "same", each) for seed, each in enumerate(hits)}
