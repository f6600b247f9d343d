"""A run's config.yaml: writing it, reading it back, and applying overrides to it."""

import copy
from collections.abc import Sequence
from pathlib import Path

import yaml

from visionrig.config.composition import compose_with_hydra, parse_value
from visionrig.config.groups import SPLIT_SETTINGS
from visionrig.config.options import options
from visionrig.config.overrides import override_key, quote_for_hydra
from visionrig.config.passwords import hide
from visionrig.config.schema import SET_GROUPS, Config
from visionrig.config.tree import Tree, flatten, literal, node_at, plain
from visionrig.config.upgrade import VERSION_KEY, current_version, upgrade
from visionrig.errors import UserError, suggest
from visionrig.runs.folder import RunFolder
from visionrig.system.storage import write_text

_SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def write_config(config: Config, folder: RunFolder) -> None:
    tree = {VERSION_KEY: current_version(), **config.resolved()}
    tree["logger"] = hide(tree["logger"])
    text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
    write_text(folder.config_file, f"# The config of a visionrig run.\n{text}")


def read_config(folder: RunFolder) -> Config:
    return read_stored(folder.config_file)


def read_stored(path: Path) -> Config:
    """The only way in for a stored config. Any `${…}` in it stays text, as it may be someone else's."""
    try:
        tree = yaml.load(path.read_text(encoding="utf-8"), _SafeLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} does not hold a config.")
    return Config(literal(upgrade(tree, path)))


def with_overrides(stored: Config, overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> Config:
    """Hydra cannot compose on top of a stored config. As there, options are chosen before values are set."""
    tree = copy.deepcopy(stored.tree)
    chosen = [override for override in overrides if override_key(override).partition("@")[0] in options()]
    for override in chosen:
        _choose(tree, override, config_dirs)
    for override in overrides:
        if override not in chosen:
            _assign(tree, override)
    return Config(tree)


def _choose(tree: Tree, override: str, config_dirs: Sequence[str]) -> None:
    """Take another option of a group, for the run or for one of its sets, which keeps its preprocessing."""
    group, _, place = override_key(override).partition("@")
    option = override.partition("=")[2]
    fresh = plain(compose_with_hydra([quote_for_hydra(f"{group}={option}")], config_dirs))[group]
    if group == "dataset":  # Other images must be scaled as the run's own were.
        fresh |= {name: tree["dataset"].get(name) for name in ("value_range", "bands")}
    if group == "split":
        fresh |= {name: tree["split"][name] for name in SPLIT_SETTINGS}
    name = place.removeprefix("sets.")
    if not place:  # The run's own metrics stay, because it may monitor one of them.
        tree[group] = tree[group] | fresh if group == "metrics" else fresh
    elif group == "dataset" and name in tree["sets"]:
        tree["sets"][name] = fresh | {key: tree["sets"][name][key] for key in SET_GROUPS}
    else:
        raise UserError(f"{override} names no set of the run. {suggest(place, tree['sets'])}")


def _assign(tree: Tree, override: str) -> None:
    key = override_key(override)
    section, _, name = key.rpartition(".")
    if override.startswith("+") and section.startswith("metrics."):
        tree["metrics"].setdefault(section.split(".")[1], {})
    node = node_at(tree, section)
    if node is None or (name not in node and not override.startswith("+")):
        raise UserError(f"The run has no setting '{key}'. {suggest(key, flatten(tree))}")
    node[name] = parse_value(override)
