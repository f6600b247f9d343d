"""Whether an image is unlike a run's own, by the Mahalanobis distance of its features (Lee et al., 2018).

It is taken of the features as they are, and of their direction, because each notices what the other misses.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_FAMILIAR = 0.99  # the share of the run's own images that are within each limit
_FEWEST, _FOLDS = 20, 5
_SHRINKAGE = 0.3  # of an image's squared distance from the mean


class _Gaussian:
    """There are fewer images than features, so it works with the images' products."""

    def __init__(self, features: Tensor) -> None:
        self._mean = features.mean(0)
        spread = features.std(0)
        self._scale = 1 / (spread + 0.1 * spread.mean()).clamp(min=1e-12)
        self._points = (features - self._mean) * self._scale
        gram = (self._points @ self._points.T).double()
        ridge = (_SHRINKAGE * gram.diagonal().mean()).clamp(min=1e-6)
        self._inverse = torch.linalg.inv(gram + ridge * torch.eye(len(gram)))

    def distances(self, features: Tensor) -> Tensor:
        points = (features - self._mean) * self._scale
        products = (points @ self._points.T).double()
        explained = (products @ self._inverse * products).sum(1)
        return (points.square().sum(1) - explained).clamp(min=0).sqrt()


@dataclass(frozen=True)
class References:
    features: Tensor  # [N, width] of some of the run's images, as they go into the head
    limits: Tensor  # for each form of the features, the distance beyond which an image is unfamiliar

    @classmethod
    def of(cls, features: Tensor, families: np.ndarray) -> Self | None:
        """The limits are cross-validated. A new image has no copy here, so a family stays in one fold."""
        distinct, members = np.unique(families, return_inverse=True)
        if len(features) < _FEWEST or len(distinct) < _FOLDS or not features.isfinite().all():
            return None
        folds = [torch.from_numpy(members % _FOLDS == fold) for fold in range(_FOLDS)]
        held_out = [
            torch.cat([_Gaussian(form[~is_out]).distances(form[is_out]) for is_out in folds])
            for form in _forms(features)
        ]
        limits = torch.stack(held_out).quantile(_FAMILIAR, dim=1)
        return cls(features, limits) if limits.all() else None

    @cached_property
    def _gaussians(self) -> list[_Gaussian]:
        return list(map(_Gaussian, _forms(self.features)))

    def strangeness(self, features: Tensor) -> Tensor:
        """It is above 1 for an unfamiliar image."""
        distances = map(_Gaussian.distances, self._gaussians, _forms(features.float().cpu()))
        return (torch.stack(list(distances), dim=1) / self.limits).amax(1)


def _forms(features: Tensor) -> tuple[Tensor, Tensor]:
    return features, functional.normalize(features)
