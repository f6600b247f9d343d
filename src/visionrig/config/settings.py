"""Which settings decide a run's result, and which only say where and how it is carried out."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from visionrig.config.tree import Config, flattened

# No bit of the result depends on these. (The data itself is held to its fingerprint.)
INCIDENTAL = (
    "name",
    "data_dir",
    "dataset.download",
    "sets.*.download",
    "launcher",
    "loader.workers",
    "loader.pin_memory",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
)
# These change the rounding, but a run must be able to go on elsewhere.
MACHINE = ("trainer.device", "trainer.devices", "trainer.threads")
ROOTS = ("dataset.root", "sets.*.root")
LISTS = tuple(
    f"{owner}.{part}"
    for owner in ("dataset", "split", "sets.*", "sets.*.split")
    for part in ("train", "val", "test")
)


def within(key: str, prefixes: tuple[str, ...]) -> bool:
    """A `*` in a prefix stands for any one name."""
    return _pattern(prefixes).match(key) is not None


@cache
def _pattern(prefixes: tuple[str, ...]) -> re.Pattern[str]:
    choices = "|".join(re.escape(prefix).replace(r"\*", "[^.]+") for prefix in prefixes)
    return re.compile(rf"({choices})($|\.)")


def settings(config: Config, swept: Sequence[str] = ()) -> dict[str, Any]:
    """The flat settings that matter, and any that a sweep varies. The order of steps, or of sets, is one."""
    flat = {
        key: value for key, value in flattened(config).items() if key in swept or not within(key, INCIDENTAL)
    }
    return flat | dict(_orders({key: config.get(key) for key in ("aug", "sets")}))


def _orders(node: Config, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    for name, child in node.items():
        if isinstance(child, dict) and child:
            if name in ("sets", "views", "train", "eval", "after_norm"):
                yield f"{prefix}{name}", list(child)
            yield from _orders(child, f"{prefix}{name}.")


def identity(flat: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(flat, sort_keys=True, default=str).encode()).hexdigest()[:10]


def changes(stored: Config, asked: Config) -> list[str]:
    """A line for each setting in which two resolved configs ask for different runs."""
    before, after = settings(stored), settings(asked)
    return [
        f"{key}: {_shown(before, key)} → {_shown(after, key)}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
        and not within(key, (*MACHINE, *ROOTS))
        and not _moved(key, before, after)
    ]


def _moved(key: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """A list of images that lies elsewhere now: what it lists is in the data's fingerprint."""
    return within(key, LISTS) and isinstance(before.get(key), str) and isinstance(after.get(key), str)


def _shown(flat: Mapping[str, Any], key: str) -> str:
    return json.dumps(flat[key], ensure_ascii=False) if key in flat else "(not set)"
