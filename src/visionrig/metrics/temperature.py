"""Temperature scaling (Guo et al., 2017): one divisor of the logits, which changes no answer."""

import math

import numpy as np
from torch import Tensor

_MOST_IMAGES, _MOST_LOGITS = 10_000, 2_000_000  # More would only take longer.
_LIMIT = math.log(20)
_USUAL = 0.5  # how far the logarithm of a temperature usually is from 0


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one with which the confidence of an answer best foretells whether it is right.

    A few images that are all right would make it 0, so a prior holds it near 1.
    """
    from scipy.optimize import minimize_scalar

    step = math.ceil(max(len(logits) / _MOST_IMAGES, logits.numel() / _MOST_LOGITS))
    scores = logits[::step].double().numpy()
    is_right = scores.argmax(1) == labels[::step].numpy()
    gaps = np.sort(scores, axis=1)[:, :-1] - scores.max(1, keepdims=True)

    def cost(log_temperature: float) -> float:
        log_odds = np.logaddexp.reduce(gaps / math.exp(log_temperature), axis=1)  # of being wrong
        surprise = np.logaddexp(0, np.where(is_right, log_odds, -log_odds)).sum()
        return surprise + (log_temperature / _USUAL) ** 2 / 2

    return round(math.exp(minimize_scalar(cost, bounds=(-_LIMIT, _LIMIT)).x), 3)
