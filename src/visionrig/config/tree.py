"""A config as the nested dictionaries of its YAML, the `${…}` in them, and our functions for those."""

import copy
import math
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from platformdirs import user_cache_path

from visionrig.config.hydra_versions import register_resolver
from visionrig.errors import UserError

Tree = dict[str, Any]
USUAL_CROP_FRACTION = 0.875


def interpolate(tree: Tree, section: str, memo: dict[str, Any]) -> Any:
    """One entry of the tree, with every `${…}` replaced by its value. `memo` keeps the results."""
    if not re.search(r"\$\{|\?\?\?", str(tree[section])):
        return copy.deepcopy(tree[section])
    needed = _needed_by(tree, section)
    key = repr(needed)
    if key not in memo:
        memo[key] = _resolve(needed, section)
    return copy.deepcopy(memo[key])


def _resolve(tree: Tree, section: str) -> Any:
    try:
        value = OmegaConf.create(tree)[section]
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        return value
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be set: add {error.full_key}=… to the command.") from None
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None


def _needed_by(tree: Tree, section: str) -> Tree:
    """The section, and every other that it mentions, directly or not. OmegaConf takes time for each node."""
    needed = [section]
    for key in needed:
        text = " ".join(str(value) for value in flatten({key: tree[key]}).values() if "${" in str(value))
        needed += [other for other in tree if other not in needed and other in text]
    return {key: tree[key] for key in needed}


def literal(value: Any) -> Any:
    """The same values, escaped so that none is taken for an interpolation."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def plain(config: DictConfig) -> Tree:
    """A composed config without Hydra's own part. Interpolations stay as they are written."""
    tree: Any = OmegaConf.to_container(config)
    return {key: value for key, value in tree.items() if key != "hydra"}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        nested = isinstance(value, dict)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def node_at(tree: Tree, key: str) -> Tree | None:
    """The mapping under a dotted key, if there is one. The empty key gives the whole tree."""
    node: Any = tree
    for name in filter(None, key.split(".")):
        node = node.get(name) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None


def remove_key(tree: Tree, key: str) -> None:
    section, _, name = key.rpartition(".")
    (node_at(tree, section) or {}).pop(name, None)


def within(key: str, prefixes: Iterable[str]) -> bool:
    """Whether the dotted key is one of the prefixes, or lies below one."""
    return f"{key}.".startswith(tuple(f"{prefix}." for prefix in prefixes))


def find_targets(node: Any, key: str = "") -> Iterator[tuple[str, Tree]]:
    """Every mapping that has a `_target_`, at any depth, with its key."""
    if isinstance(node, dict) and "_target_" in node:
        yield key, node
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from find_targets(child, f"{key}.{name}".lstrip("."))


def _each_side(size: Any, change: Any) -> Any:
    if size == "auto":  # It is not known until the data has been read.
        return size
    return change(size) if isinstance(size, int) else [change(side) for side in size]


def _uncropped(size: Any, fraction: Any) -> Any:
    fraction = fraction if isinstance(fraction, int | float) else USUAL_CROP_FRACTION
    return _each_side(size, lambda side: math.floor(side / fraction + 1e-9))


def _margin(size: Any, fraction: float) -> Any:
    """A padding of this fraction of each side, rounded up, in torchvision's order: across, then down."""
    padding = _each_side(size, lambda side: math.ceil(side * fraction - 1e-9))
    return padding[::-1] if isinstance(padding, list) else padding


def folder_name(name: object) -> str:
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}" if name is None else str(name)


_RESOLVERS: dict[str, Callable[..., Any]] = {
    "uncropped": _uncropped,
    "margin": _margin,
    "both_sides": lambda size: [size, size] if isinstance(size, int) else size,
    "default_data_dir": lambda: str(user_cache_path("visionrig") / "data"),
    "folder_name": folder_name,
}
for _name, _resolver in _RESOLVERS.items():
    register_resolver(f"visionrig.{_name}", _resolver, replace=True, use_cache=_name == "folder_name")
