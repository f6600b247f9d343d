"""A user's dataset, called so that an item depends on nothing but its index and its draw."""

import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch.nn.modules.module import register_module_forward_pre_hook

from visionrig.augment.albumentations import is_albumentations
from visionrig.augment.normalize import Normalize
from visionrig.augment.unpacking import norm_of
from visionrig.data.imageset import digest_of
from visionrig.data.stores.drawing import current_draw
from visionrig.errors import UserError
from visionrig.randomness import Draws, forked_rng, seed_globals, seeded_by

T = TypeVar("T")

SPOT_CHECKS = 16
_TRIALS, _TRIALS_IF_DRAWING = 4, 400  # A rare step must not be missed.
_DEPTH = 5  # of attributes, within which transforms and generators are looked for
_LONGEST_LIST = 64  # A longer one holds samples, and no transforms.
_seeding = threading.Lock()


class Source:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        # The last item is kept, because an image and its targets are asked for one after the other.
        self._last: tuple[Any, Any] = None, None

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        key = current_draw.get() if self.is_random else None
        address, item = self._last
        if address != (index, key):
            item = self.draw(index, key) if self.is_random else _without_index(self.dataset[index], index)
            self._last = (index, key), item
        return item

    def draw(self, index: int, key: int | None) -> Any:
        with _seeding, forked_rng():
            self._seed(int(Draws.of("item", index).keys[0]) if key is None else key)
            return _without_index(self.dataset[index], index)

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
        """Whether an item changes from call to call. Only a dataset that draws gets many trials."""
        if self._generators or any(map(self._uses_global_generators, self.some_indices)):
            return self._varies(np.linspace(0, len(self) - 1, _TRIALS_IF_DRAWING * bool(len(self))).round())
        return self._varies(self.some_indices[:_TRIALS])

    def look_again(self) -> bool:
        """Some item is known to draw, such as one of a rare class. Returns whether that changes anything."""
        if self.is_random:
            return False
        drawing = list(islice(filter(self._uses_global_generators, range(len(self))), SPOT_CHECKS))
        self._last = None, None
        self.is_random = self._varies(drawing * (_TRIALS_IF_DRAWING // SPOT_CHECKS))
        return self.is_random

    def _varies(self, indices: Iterable[Any]) -> bool:
        for trial, index in enumerate(map(int, indices)):
            keys = Draws.of("trial", trial, np.arange(2)).keys.tolist()
            first, second = (contents_of(self.draw(index, key)) for key in keys)
            if first != second:
                self._check_repeats(index, keys[0], first)
                return True
        return False

    def _uses_global_generators(self, index: int) -> bool:
        return noting_draws(partial(self.dataset.__getitem__, index))[1]

    def _check_repeats(self, index: int, key: int, contents: str) -> None:
        if any(contents_of(self.draw(index, key)) != contents for _ in range(SPOT_CHECKS)):
            raise UserError(
                "The dataset's items are random in a way that no seed repeats. Let it draw from the global "
                "generators of torch, numpy or random, or from one that it keeps as an attribute."
            )

    @cached_property
    def norm(self) -> Normalize | None:
        """The one by which its transforms normalise, if they have exactly one."""
        steps = list(filter(is_albumentations, self._generators))
        with register_module_forward_pre_hook(lambda step, _: steps.append(step)):
            self.draw(0, None)
        norms = {repr(vars(norm)): norm for norm in map(norm_of, steps) if norm}
        return norms.popitem()[1] if len(norms) == 1 else None


def noting_draws(work: Callable[[], T]) -> tuple[T, bool]:
    """Its result, and whether it has used the global generators. Those are then put back as they were."""

    def next_draws() -> tuple[float, ...]:
        return torch.rand(()).item(), np.random.random(), random.random()

    with seeded_by("untouched"):
        untouched = next_draws()
    with seeded_by("untouched"):
        return work(), next_draws() != untouched


def _without_index(item: Any, index: int) -> Any:
    """An item's own index or path is of no use here."""

    def is_idle(part: Any) -> bool:
        return isinstance(part, str | PathLike) or (np.ndim(part) == 0 and part == index)

    return item[:2] if isinstance(item, tuple | list) and all(map(is_idle, item[2:])) else item


def _parts_of(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """What a dataset holds, through other datasets, transforms and short lists."""
    yield value
    if not depth or is_albumentations(value):
        return
    parts: Any = ()
    if isinstance(value, list | tuple | dict):
        if len(value) <= _LONGEST_LIST:
            parts = value.values() if isinstance(value, dict) else value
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
