"""Which settings decide a run's result, and which only say where and how it is carried out."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from visionrig.config.tree import Config, flattened

# No bit of the result depends on these. (The data itself is held to its fingerprint.)
INCIDENTAL = (
    "name",
    "data_dir",
    "dataset.download",
    "launcher",
    "loader.workers",
    "loader.pin_memory",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
)
# These change the rounding, but a run must be able to go on elsewhere.
MACHINE = ("trainer.device", "trainer.devices", "trainer.threads")


def within(key: str, prefixes: tuple[str, ...]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def settings(config: Config, swept: Sequence[str] = ()) -> dict[str, Any]:
    """The flat settings that matter, and any that a sweep varies. The order of the aug steps is one."""
    flat = {
        key: value for key, value in flattened(config).items() if key in swept or not within(key, INCIDENTAL)
    }
    for section, steps in (config.get("aug") or {}).items():
        if isinstance(steps, dict) and steps:
            flat[f"aug.{section}"] = list(steps)
    return flat


def identity(flat: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(flat, sort_keys=True, default=str).encode()).hexdigest()[:10]


def changes(stored: Config, asked: Config) -> list[str]:
    """A line for each setting in which two resolved configs ask for different runs."""
    before, after = settings(stored), settings(asked)
    return [
        f"{key}: {_shown(before, key)} → {_shown(after, key)}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
        and not within(key, (*MACHINE, "dataset.root"))
        and not _moved(key, before, after)
    ]


def _moved(key: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """A list of images that lies elsewhere now: what it lists is in the data's fingerprint."""
    is_list = key in {
        f"{section}.{part}" for section in ("dataset", "split") for part in ("train", "val", "test")
    }
    return is_list and isinstance(before.get(key), str) and isinstance(after.get(key), str)


def _shown(flat: Mapping[str, Any], key: str) -> str:
    return json.dumps(flat[key], ensure_ascii=False) if key in flat else "(not set)"
