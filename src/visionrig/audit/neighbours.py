"""Near-duplicates and outliers, from each image's nearest neighbours among the features."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from visionrig.data.imageset import ImageSet
from visionrig.system.console import progress_bar
from visionrig.system.threads import in_threads

_NEIGHBOURS, _PAIRS_AT_ONCE = 20, 1 << 25
_CANDIDATE, _SKETCH, _ALIKE = 0.6, 24, 0.9
_FENCE = 1.5  # Tukey's, in interquartile ranges


@dataclass(frozen=True)
class Neighbours:
    places: np.ndarray  # [N, K], the nearest first
    distances: np.ndarray  # [N, K] of 1 − the cosine

    @classmethod
    def among(cls, features: Tensor, device: torch.device) -> "Neighbours":
        units = torch.nn.functional.normalize(features).to(device)
        step, count, found = max(1, _PAIRS_AT_ONCE // len(units)), min(_NEIGHBOURS, len(units) - 1), []
        with progress_bar("Comparing images", len(units)) as advance:
            for start in range(0, len(units), step):
                cosines = units[start : start + step] @ units.T
                cosines.diagonal(start).fill_(-2)
                found.append([each.cpu() for each in cosines.topk(count)])
                advance(len(cosines))
        nearest, places = (torch.cat(each).numpy() for each in zip(*found, strict=True))
        return cls(places, (1 - nearest).clip(min=0))

    def outliers(self) -> np.ndarray:
        """The places of the images that are far from even their neighbours, the farthest first."""
        distances = self.distances.mean(1)
        low, high = np.quantile(distances, [0.25, 0.75])
        order = np.argsort(-distances, kind="stable")
        return order[distances[order] > high + _FENCE * (high - low)]

    def duplicates(self, data: ImageSet, rows: np.ndarray) -> np.ndarray:
        """For each of these rows, the place of the first that shows the same picture, or else its own.

        The features propose pairs that are unusually close, and the pixels must then agree.
        """
        usual = np.median(self.distances[:, -1])
        ones, ranks = np.nonzero(self.distances <= _CANDIDATE * usual)
        pairs = np.unique(np.sort([ones, self.places[ones, ranks]], axis=0), axis=1)
        sketch = cache(lambda place: _sketch(data.thumbnail(int(rows[place]))))

        def agree(number: int) -> bool:
            one, other = map(sketch, pairs[:, number].tolist())
            return max((one * other).sum(), (one * other[:, ::-1]).sum()) >= _ALIKE or np.array_equal(
                one, other
            )

        pairs = pairs[:, np.fromiter(in_threads("Checking close pairs", agree, pairs.shape[1]), bool)]
        links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(rows), len(rows)))
        _, firsts, sets = np.unique(
            connected_components(links, False)[1], return_index=True, return_inverse=True
        )
        return firsts[sets]


def _sketch(image: Image.Image) -> np.ndarray:
    """The edges of a small grey copy, with a length of 1. Unlike pixels, edges ignore a shared backdrop."""
    grey = np.asarray(image.convert("F").resize((_SKETCH, _SKETCH), Image.Resampling.BICUBIC))
    edges = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    return edges / max(float(np.linalg.norm(edges)), 1e-6)
