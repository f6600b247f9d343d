"""Fitting a linear head in one step, by ridge regression.

With more features than images, it is both quicker and more accurate than descent on the cross-entropy.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_FOLDS = 5
_STRENGTHS = 0.01, 0.04, 0.16, 0.64, 2.56  # as shares of a feature vector's squared length


class RidgeFit(NamedTuple):
    weight: Tensor
    held_out: Tensor  # each sample's outputs, from the folds that it is not in
    strength: float
    error: float  # the sum of their squared errors


def fit_ridge(features: Tensor, targets: Tensor, groups: Tensor) -> RidgeFit:
    """For centred features and targets. Cross-validation chooses the strength.

    Samples with one number in `groups` stay in one fold.
    """
    gram = features @ features.T
    distinct, members = groups.unique(return_inverse=True)
    folds = (members if len(distinct) >= _FOLDS else torch.arange(len(groups))) % _FOLDS
    unit = float(gram.diagonal().mean().clamp(min=1e-6))

    def solve(strength: float) -> RidgeFit:
        """A fold's held-out errors follow from the inverse for all samples, so that is needed only once."""
        # The constant stands for a bias, which must not learn from the held-out fold either.
        kernel = gram + unit * (1 + strength * torch.eye(len(gram)))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        dual = inverse @ targets
        errors = torch.zeros_like(targets)
        for fold in folds.unique():
            rows = torch.nonzero(folds == fold)[:, 0]
            errors[rows] = torch.linalg.solve(inverse[rows][:, rows], dual[rows])
        return RidgeFit(dual.T @ features, targets - errors, strength, float(errors.square().sum()))

    return min(map(solve, _STRENGTHS), key=lambda fit: fit.error)


def calibrate(outputs: Tensor, loss_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The one factor, and the bias for each column, with which these outputs have the least loss."""
    log_factor = nn.Parameter(torch.zeros(()))
    bias = nn.Parameter(torch.zeros(outputs.shape[1]))
    optimizer = torch.optim.LBFGS([log_factor, bias], max_iter=40, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        # If no held-out output is wrong, only this prior keeps the factor finite.
        prior = (log_factor.square() + bias.square().sum() / 10) / (10 * len(outputs))
        loss = loss_of(outputs * log_factor.exp() + bias) + prior
        loss.backward()
        return loss.detach()

    optimizer.step(step)
    return log_factor.detach().exp(), bias.detach()
