"""`--config-path` and `--config-name`: a root config of the user's, as the overrides that say the same."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from visionrig.config.hydra_versions import store_option
from visionrig.config.options import options
from visionrig.config.overrides import format_value, override_key
from visionrig.config.passwords import hide_in_override
from visionrig.config.schema import KEYS
from visionrig.config.stored import read_stored
from visionrig.config.tree import Tree, within
from visionrig.errors import UserError, some, suggest
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log

_OURS = "visionrig", "config"  # what a defaults list may call our own root


def with_root(file: Path, overrides: Sequence[str], is_sweep: bool) -> list[str]:
    """The root's own overrides, and then those of the command, which win."""
    if not file.is_file():
        others = [other.stem for other in file.parent.glob("*.yaml")]
        raise UserError(f"There is no root config {file}. {suggest(file.stem, others)}".strip())
    own = list(map(hide_in_override, _of_stored_run(file) if is_stored(file) else _of_file(file, ())))
    given = set(map(override_key, overrides))
    if given & {"data", "dataset"}:  # Either takes the place of both.
        given |= {"data", "dataset"}
    if is_sweep:  # A root serves for single runs too.
        given.add("hydra.run.dir")
    swapped = given & options().keys()
    if dropped := [key for key in map(override_key, own) if key not in given and within(key, swapped)]:
        log.info(f"root config: dropping {some(dropped)}, as the command chooses another option")
    added = {override_key(override) for override in own if override.startswith("++")}
    return [
        *(override for override in own if override_key(override) not in (*given, *dropped)),
        *(f"++{override}" if override.partition("=")[0] in added else override for override in overrides),
    ]


def is_stored(file: Path) -> bool:
    folder = RunFolder(file.parent)
    return (file == folder.config_file and folder.has_started) or b"\n_version_: " in file.read_bytes()


def _of_stored_run(file: Path) -> Iterator[str]:
    """Each group becomes an option, which another can replace. The new run gets a folder of its own."""
    tree: Tree = read_stored(file).tree | {"name": None}
    known = options()
    groups = [key for key in tree if key in known]
    yield from (_as_option(group, tree[group], "stored") for group in groups)
    rest = {key: value for key, value in tree.items() if key not in groups and key in (*KEYS, "sets")}
    store_option("root", "stored", rest, package="_global_")
    yield "+root=stored"


def _as_option(group: str, node: Tree, name: str) -> str:
    store_option(group, name, node)
    return f"{group}={name}"


def _of_file(file: Path, above: tuple[Path, ...]) -> Iterator[str]:
    try:
        loaded = OmegaConf.load(file)
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(loaded, DictConfig) or file in above:
        raise UserError(f"{file} must hold settings by name, and may not build on itself.")
    tree: Any = OmegaConf.to_container(loaded)
    defaults = tree.pop("defaults", None) or []
    if not isinstance(defaults, list):
        raise UserError(f"The defaults of {file} must be a list, with lines such as `- model: lenet`.")
    for entry in defaults:
        if isinstance(entry, dict):
            yield from (_choice(group, option) for group, option in entry.items() if option is not None)
        elif entry != "_self_":
            base = file.parent / f"{str(entry).lstrip('/').removesuffix('.yaml')}.yaml"
            if base.stem not in _OURS or (base.is_file() and base != file):
                yield from _of_file(base, (*above, file))
    groups = options()
    for key, value in tree.items():
        if key == "data" and isinstance(value, str):
            yield f"data={value}"
        elif key in groups and isinstance(value, dict) and "_target_" in value:
            name = re.sub(r"\W", "_", str(value["_target_"]).rpartition(".")[2])
            yield _as_option(key, value, f"root_{name}")
        elif key in groups and isinstance(value, str | list):
            yield _choice(key, value)
        else:
            yield from _settings(key, value)


def _choice(entry: str, option: Any) -> str:
    group = entry.split()[-1].lstrip("/")
    is_listed = group in options() or group.startswith("hydra/")
    return f"{'' if is_listed else '+'}{group}={format_value(option)}"


def _settings(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value and all(str(name).isidentifier() for name in value):
        for name, inner in value.items():
            yield from _settings(f"{key}.{name}", inner)
    else:
        yield f"++{key}={format_value(value)}"
