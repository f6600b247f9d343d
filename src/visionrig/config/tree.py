"""Configs as plain nested dictionaries, and the interpolations in them."""

import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from platformdirs import user_cache_path

from visionrig.errors import UserError

Config = dict[str, Any]

USUAL_CROP_FRACTION = 0.875


def interpolated(config: Config, section: str | None = None) -> Any:
    """The config, or one entry of it, with every `${…}` replaced by its value."""
    try:
        node = OmegaConf.create(config if section is None else _needed_by(config, section))
        value = node if section is None else node[section]
        return (
            OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value)
            else value
        )
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} must be set: add {error.full_key}=… to the command.") from None
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None


def _needed_by(config: Config, section: str) -> Config:
    """The section, and every other whose name it mentions, directly or not. OmegaConf is slow by the node."""
    needed = [section]
    for key in needed:
        text = str(config[key])
        needed += [other for other in config if other not in needed and "${" in text and other in text]
    return {key: config[key] for key in needed}


def literal(value: Any) -> Any:
    """The same values, escaped so that none is taken for an interpolation."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [literal(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def plain(config: DictConfig) -> Config:
    """A composed config without Hydra's own part. Interpolations stay as they are written."""
    keys = [str(key) for key in config if key != "hydra"]
    return OmegaConf.to_container(OmegaConf.masked_copy(config, keys))  # type: ignore[return-value]


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, dict)
        flat.update(flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def targeted(node: Any, key: str = "") -> Iterator[tuple[str, Config]]:
    """Every mapping that has a `_target_`, at any depth, with its key."""
    if isinstance(node, dict) and "_target_" in node:
        yield key, node
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from targeted(child, f"{key}.{name}".lstrip("."))


def _each_side(size: Any, change: Any) -> Any:
    if size == "auto":  # not known until the data is read, as under `--cfg job --resolve`
        return size
    return change(size) if isinstance(size, int) else [change(side) for side in size]


def _uncropped(size: Any, fraction: Any) -> Any:
    fraction = fraction if isinstance(fraction, int | float) else USUAL_CROP_FRACTION
    return _each_side(size, lambda side: math.floor(side / fraction + 1e-9))


def _margin(size: Any, fraction: float) -> Any:
    """A padding of this fraction of each side, rounded up, in torchvision's order: across, then down."""
    padding = _each_side(size, lambda side: math.ceil(side * fraction - 1e-9))
    return padding[::-1] if isinstance(padding, list) else padding


def _folder_name(name: object) -> str:
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}" if name is None else str(name)


def default_data_dir() -> str:
    return str(user_cache_path("visionrig") / "data")


def register_resolvers() -> None:
    resolvers = {
        "uncropped": _uncropped,
        "margin": _margin,
        "both_sides": lambda size: [size, size] if isinstance(size, int) else size,
        "default_data_dir": default_data_dir,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"visionrig.{name}", resolver, replace=True)  # type: ignore[arg-type]
    OmegaConf.register_new_resolver("visionrig.folder_name", _folder_name, replace=True, use_cache=True)


register_resolvers()
