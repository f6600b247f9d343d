"""Randomness that is addressed, not consumed.

A draw is a hash of its address, such as (seed, epoch, image, step, parameter). Nothing that happens
before it, beside it or in another process can change it, so there is no generator state to save.
"""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from visionrig.private_apis import set_deterministic_algorithms

Label = int | str | np.ndarray


@dataclass(frozen=True)
class Draws:
    """An array of addresses, usually one for each image of a batch."""

    keys: np.ndarray
    # A loader adds these for `in_turns`: a number from 0 to 1 that each image keeps, and the epoch.
    phases: np.ndarray | None = None
    epoch: int = 0

    @classmethod
    def of(cls, *labels: Label) -> "Draws":
        return cls(np.zeros(1, np.uint64)).at(*labels)

    def at(self, *labels: Label) -> "Draws":
        """The addresses below these ones. An array label broadcasts against them."""
        keys = self.keys
        for label in labels:
            number = zlib.crc32(label.encode()) if isinstance(label, str) else label
            keys = _mix(keys + _mix(np.atleast_1d(number).astype(np.uint64)))
        return Draws(keys, self.phases, self.epoch)

    def __getitem__(self, rows: slice | np.ndarray) -> "Draws":
        return Draws(self.keys[rows], None if self.phases is None else self.phases[rows], self.epoch)

    def __len__(self) -> int:
        return len(self.keys)

    def times(self, count: int) -> "Draws":
        """`count` addresses below each one, along a new last axis."""
        return Draws(self.keys[..., None]).at(np.arange(count))

    def uniform(self, label: Label, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> np.ndarray:
        unit = (self.at(label).keys >> np.uint64(11)) * 2.0**-53
        return np.add(low, unit * np.subtract(high, low))

    def integers(self, label: Label, count: ArrayLike) -> np.ndarray:
        """Whole numbers from 0 up to, but not including, `count`."""
        return self.uniform(label, 0, count).astype(np.int64)

    def chance(self, label: Label, probability: ArrayLike) -> np.ndarray:
        return np.less(self.uniform(label), probability)

    def in_turns(self, probability: float) -> np.ndarray:
        """As `chance`, but an image's hits are evenly spaced through the epochs."""
        assert self.phases is not None
        return (self.phases + self.epoch * probability) % 1 < probability

    def permutation(self, count: int) -> np.ndarray:
        """The order that a single address gives to `count` things."""
        return np.argsort(self.at(np.arange(count)).keys)


def _mix(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64 (Steele, Lea and Flood): a bijection that looks random."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def seed_torch(key: int | np.integer) -> None:
    torch.default_generator.manual_seed(int(key))


def seed_globals(key: int | np.integer) -> None:
    """Point the global CPU generators at an address, for code that draws from torch, numpy or `random`."""
    key = int(key)
    seed_torch(key)
    # The three share an algorithm, so equal seeds would give related draws.
    np.random.seed(key >> 32)
    random.seed(key)


def seed_everything(device: torch.device, key: int | np.integer) -> None:
    """The global CPU generators, and that of the device."""
    seed_globals(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(int(key))
    elif device.type == "mps":
        torch.mps.manual_seed(int(key))


@contextmanager
def forked_rng() -> Iterator[None]:
    """Put the global CPU generators back as they were, whatever is seeded or drawn inside."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


@contextmanager
def seeded_by(*labels: Label) -> Iterator[None]:
    """Code in here draws from this address on the CPU, and the draws of the code around it stay the same."""
    with forked_rng():
        seed_globals(Draws.of(*labels).keys[0])
        yield


@contextmanager
def seeded_apart(device: torch.device, key: int | np.integer) -> Iterator[None]:
    """As `seeded_by`, for the device's generator too."""
    on_device = [] if device.type == "cpu" else [device]
    with forked_rng(), torch.random.fork_rng(on_device, bool(on_device), device_type=device.type):
        seed_everything(device, key)
        yield


@contextmanager
def determinism(enabled: bool, warn_only: bool = True) -> Iterator[None]:
    """Turn the switch for a while. Code that repeats by construction turns it off to get the fast kernels."""
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    set_deterministic_algorithms(enabled, warn_only)
    try:
        yield
    finally:
        set_deterministic_algorithms(*before)
