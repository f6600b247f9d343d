"""Which draw of an image is meant, if its dataset augments by itself. Stores and targets both heed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

current_draw: ContextVar[int | None] = ContextVar("current_draw", default=None)  # None is a fixed one.


@contextmanager
def drawing(key: int | np.integer) -> Iterator[None]:
    token = current_draw.set(int(key))
    try:
        yield
    finally:
        current_draw.reset(token)
