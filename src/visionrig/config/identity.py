"""Whether two runs are the same experiment. Sweeps, `resume` and reports all ask `identity`."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from visionrig.config.tree import Tree, flatten, within
from visionrig.config.upgrade import REMOVED, added_at_default, public_target

Settings = dict[str, Any]  # by dotted key

# These say where and how a run is carried out, and at most change how its numbers are rounded.
INCIDENTAL = (
    "name",
    "launcher",
    "on_change",
    "logger",
    "data_dir",
    "dataset.download",
    "loader.workers",
    "loader.pin_memory",
    "trainer.log_every",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.device",
    "trainer.devices",
    "trainer.threads",
)
# These change a run only by changing its data, which the fingerprint then tells.
TOLD_BY_DATA = ("split.copies", "dataset.box_format", "dataset.missing_labels", "dataset.sort_classes")
# The same holds for `false` in place of null here, which says that there is none to look for.
_NONE_IF_FALSE = ("dataset.part_column", "dataset.val", "dataset.test")
# And for `auto` here, which is null for most sets.
_NONE_IF_AUTO = ("dataset.value_range", "tile_scale")
# These say where the data lies. They stand for the data until its fingerprint is known.
LOCATIONS = (
    "dataset.root",
    *(f"{group}.{part}" for group in ("dataset", "split") for part in ("train", "val", "test")),
)


def identity(settings: Settings, swept: Collection[str] = ()) -> Settings:
    """The settings that make a run the experiment that it is. Two runs are the same if these are equal.

    An incidental setting counts only if a sweep varies it. A key that was added after the first release
    counts only if it has left its default, so that runs from before and after the addition still match.
    """
    varied = [key for key in swept if is_incidental(key)]
    settings = settings | {
        key: None for key in settings.keys() - swept if is_switched_off(key, settings[key])
    }
    return {
        key: public_target(value) if key.endswith("._target_") else value
        for key, value in settings.items()
        if (within(key, varied) or not is_incidental(key))
        and own_key(key) not in REMOVED
        and not added_at_default(settings, key, own_key(key))
    }


def is_switched_off(key: str, value: Any) -> bool:
    if own_key(key) in _NONE_IF_AUTO:
        return value in ("auto", None)
    return value is False and own_key(key) in _NONE_IF_FALSE


def digest(settings: Settings) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:10]


def settings_of(tree: Tree) -> Settings:
    """Every value of a config, and the order of its steps, its sets and its callbacks."""
    return flatten(tree) | dict(_orders({key: tree.get(key) for key in ("aug", "sets", "callbacks")}))


def _orders(node: Tree, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    for name, child in node.items():
        if isinstance(child, dict) and child:
            if name in ("sets", "callbacks", "views", "train", "eval", "after_norm"):
                yield f"{prefix}{name}", list(child)
            yield from _orders(child, f"{prefix}{name}.")


@cache
def own_key(key: str) -> str:
    """The key that a further set's setting would have if the set were the run's own dataset."""
    if match := re.fullmatch(r"sets\.[^.]+\.(.+)", key):
        return match[1] if within(match[1], ("aug", "norm", "split")) else f"dataset.{match[1]}"
    return key


@cache
def is_incidental(key: str) -> bool:
    return within(own_key(key), INCIDENTAL + TOLD_BY_DATA)


def varied_incidentally(jobs: Iterable[Settings]) -> list[str]:
    """The incidental settings that alone tell some jobs of a sweep apart, and so must be what it is about."""
    first_alike: dict[str, Settings] = {}
    varied: dict[str, None] = {}
    for settings in jobs:
        first = first_alike.setdefault(digest(identity(settings)), settings)
        varied |= {key: None for key, value in settings.items() if first.get(key, value) != value}
    return list(varied)


def differences(before: Settings, after: Settings) -> dict[str, str]:
    """By key, how two resolved configs ask for different runs, supposing that they find the same data."""
    old, new = identity(before), identity(after)

    def moved(key: str) -> bool:
        paths = isinstance(before.get(key), str) and isinstance(after.get(key), str)
        return own_key(key) == "dataset.root" or (own_key(key) in LOCATIONS and paths)

    def shown(settings: Settings, key: str) -> str:
        return json.dumps(settings[key], ensure_ascii=False) if key in settings else "(not set)"

    return {
        key: f"{key}: {shown(before, key)} → {shown(after, key)}"
        for key in old | new
        if (key in old, old.get(key)) != (key in new, new.get(key)) and not moved(key)
    }
