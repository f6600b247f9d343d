"""A user's dataset, called so that an item depends on nothing but its index and its draw."""

import random
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from visionrig.augment.albumentations import is_albumentations
from visionrig.augment.normalize import Normalize
from visionrig.augment.unpacking import norm_of
from visionrig.data.imageset import digest_of
from visionrig.data.stores.drawing import current_draw
from visionrig.errors import UserError
from visionrig.randomness import Draws, forked_rng, seed_globals

SPOT_CHECKS = 16
_TRIALS, _TRIALS_IF_DRAWING = 4, 400  # A rare step must not be missed.
_DEPTH = 5  # of attributes, within which transforms and generators are looked for
_seeding = threading.Lock()


class Source:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._last: tuple[Any, Any] = (
            None,
            None,
        )  # An image and its targets are asked for one after the other.

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        key = current_draw.get() if self.is_random else None
        address, item = self._last
        if address != (index, key):
            item = self.draw(index, key) if self.is_random else self.dataset[index]
            self._last = (index, key), item
        return item

    def draw(self, index: int, key: int | None) -> Any:
        with _seeding, forked_rng():
            self._seed(int(Draws.of("item", index).keys[0]) if key is None else key)
            return self.dataset[index]

    def _seed(self, key: int) -> None:
        seed_globals(key)
        for number, generator in enumerate(self._generators):
            own = (key + number + 1) % (1 << 32)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                names = "set_random_seed", "manual_seed", "seed"
                next(getattr(generator, name) for name in names if hasattr(generator, name))(own)

    @cached_property
    def _generators(self) -> list[Any]:
        kinds = np.random.Generator | np.random.RandomState | random.Random | torch.Generator
        return [
            part for part in _parts_of(self.dataset) if isinstance(part, kinds) or is_albumentations(part)
        ]

    @property
    def some_indices(self) -> range:
        return range(0, len(self), max(1, len(self) // SPOT_CHECKS))

    @cached_property
    def is_random(self) -> bool:
        """Whether an item changes from call to call. Only one that uses a generator gets many trials."""
        indices = list(self.some_indices)
        if indices and (self._generators or self._uses_global_generators(indices[0])):
            indices *= _TRIALS_IF_DRAWING // len(indices)
        else:
            del indices[_TRIALS:]
        for trial, index in enumerate(indices):
            keys = Draws.of("trial", trial, np.arange(2)).keys.tolist()
            first, second = (contents_of(self.draw(index, key)) for key in keys)
            if first != second:
                self._check_repeats(index, keys[0], first)
                return True
        return False

    def _uses_global_generators(self, index: int) -> bool:
        def next_draws(calls: bool) -> tuple[float, ...]:
            with forked_rng():
                seed_globals(0)
                if calls:
                    self.dataset[index]
                return torch.rand(()).item(), np.random.random(), random.random()

        return next_draws(calls=True) != next_draws(calls=False)

    def _check_repeats(self, index: int, key: int, contents: str) -> None:
        if any(contents_of(self.draw(index, key)) != contents for _ in range(SPOT_CHECKS)):
            raise UserError(
                "The dataset's items are random in a way that no seed repeats. Let it draw from the global "
                "generators of torch, numpy or random, or from one that it keeps as an attribute."
            )

    @cached_property
    def norm(self) -> Normalize | None:
        """The one by which its transforms normalise, if they have exactly one."""
        parts = _parts_of(self.dataset)
        steps = (part for part in parts if is_albumentations(part) or type(part).__name__ == "Normalize")
        norms = {repr(vars(norm)): norm for norm in map(norm_of, steps) if norm}
        return norms.popitem()[1] if len(norms) == 1 else None


def _parts_of(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """What a dataset holds, through other datasets, transforms and short lists."""
    yield value
    if not depth or is_albumentations(value):
        return
    parts: Any = ()
    if isinstance(value, list | tuple | dict):
        parts = (
            (value.values() if isinstance(value, dict) else value) if len(value) <= 4 * SPOT_CHECKS else ()
        )
    elif (callable(value) or hasattr(value, "__getitem__")) and not isinstance(value, type):
        parts = getattr(value, "__dict__", {}).values()
    for part in parts:
        yield from _parts_of(part, depth - 1)


def contents_of(value: Any) -> str:
    """A digest of an item's numbers and texts."""
    if isinstance(value, Mapping | tuple | list):
        return digest_of(*map(contents_of, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Image.Image | np.ndarray) and np.asarray(value).dtype != object:
        return digest_of(np.asarray(value))
    return str(value) if isinstance(value, str | int | float | np.generic) else ""
