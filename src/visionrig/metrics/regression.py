"""Scores of [samples, numbers] guesses, as scikit-learn gives them."""

import numpy as np


def errors_by_number(true: np.ndarray, guessed: np.ndarray) -> dict[str, np.ndarray]:
    squares, spread = np.square(guessed - true).mean(0), true.var(0)
    # R² is 0 for a number that does not vary, unless it is guessed exactly.
    unexplained = np.divide(squares, spread, out=np.sign(squares), where=spread > 0)
    return {"mae": np.abs(guessed - true).mean(0), "rmse": np.sqrt(squares), "r2": 1 - unexplained}
