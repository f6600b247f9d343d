"""Composing a config with Hydra, and putting its complaints in plain words."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from visionrig.config.hydra_versions import VERSION_BASE
from visionrig.config.options import CONF, options, options_with, use_config_dirs
from visionrig.config.overrides import override_key, quote, quote_for_hydra
from visionrig.config.tree import flatten, plain
from visionrig.errors import UserError, require_extra, shell_word, suggest


def compose_with_hydra(overrides: Sequence[str], config_dirs: Sequence[str | Path]) -> DictConfig:
    """The whole config, with Hydra's own part."""
    with explaining_errors(overrides, config_dirs):
        return _compose(overrides, config_dirs)


def choices_of(hydra_config: DictConfig) -> dict[str, str]:
    """The option that was taken from each group, apart from those that only say how jobs are run."""
    choices = {
        group: option
        for group, option in hydra_config.runtime.choices.items()
        if option and "/" not in group and group not in ("launcher", "search", "root")
    }
    for override in plain(hydra_config.overrides)["task"]:  # Hydra does not record a list of options.
        value = override.partition("=")[2]
        if value.startswith("[") and (CONF / override_key(override)).is_dir():
            choices[override_key(override)] = value.replace(" ", "")
    return choices


def _compose(overrides: Sequence[str], config_dirs: Sequence[str | Path]) -> DictConfig:
    use_config_dirs(config_dirs)
    with own_hydra(), hydra.initialize_config_dir(str(CONF), **VERSION_BASE):
        return hydra.compose("config", [*searching(config_dirs), *overrides], return_hydra_config=True)


def searching(config_dirs: Sequence[str | Path]) -> list[str]:
    """The override that makes Hydra look in these folders, if there are any."""
    folders = ",".join(quote(f"file://{Path(folder).expanduser().absolute()}") for folder in config_dirs)
    return [f"hydra.searchpath=[{folders}]"] if folders else []


@contextmanager
def own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application of its own, whose state must survive."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = callers


@contextmanager
def explaining_errors(overrides: Sequence[str], config_dirs: Sequence[str | Path]) -> Iterator[None]:
    """Put Hydra's complaints in one message each, with the nearest valid name."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if "submitit" in str(error).partition("\n")[0]:
            require_extra("hydra_plugins.hydra_submitit_launcher", "slurm", "'submitit'")
        known = options(config_dirs).get(group) or error.options or ()
        hint = suggest(option, known)
        if not config_dirs and not hint.endswith("?"):
            hint += " For an option of your own, add --config-dir DIR."
        raise UserError(f"There is no option '{option}' in the group '{group}'. {hint}") from None
    except OverrideParseException as error:
        if os.path.exists(error.override):  # noqa: PTH110 (Path's own raises for a name that is too long)
            override = shell_word(f"data={error.override}")
            raise UserError(f"To use that as the data, write {override}") from None
        raise UserError(
            f"Cannot read the override {error.override!r}. Write key=value, and quote a value that has "
            "commas for Hydra too, as in \"key='a, b'\"."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise UserError(_no_such_key(unknown[1], overrides, config_dirs)) from None
        message = re.split(r"\n\s*(?:full_key|Config search path)", str(error))[0]
        raise UserError(message.strip() or str(error.__cause__)) from None
    except ValueError as error:
        if not str(error).startswith("Config group override"):
            raise
        raise UserError(
            "A group takes the name of an option, and neither null nor a number. `visionrig list` shows "
            "the options, of which `none` turns a group off."
        ) from None


def _no_such_key(key: str, overrides: Sequence[str], config_dirs: Sequence[str | Path]) -> str:
    groups = options(config_dirs)
    if key in groups:
        return f"The group '{key}' is not among the defaults, so write +{key}=OPTION."
    chosen = [re.sub(r",[^\]]*$", "", override) for override in overrides if override_key(override) in groups]
    known = list(options())
    with suppress(HydraException, OmegaConfBaseException):
        config = _compose(chosen, config_dirs)
        tree = plain(config) | ({"hydra": plain(config.hydra)} if key.startswith("hydra.") else {})
        known += [setting for setting in flatten(tree) if setting[-1] != "_"]
    section, dot, name = key.rpartition(".")
    siblings = [other for parent, _, other in (path.rpartition(".") for path in known) if parent == section]
    hint = suggest(name, [other for other in siblings if other != name])
    hint = hint.replace("mean '", f"mean '{section}{dot}")
    if section in map(override_key, overrides) and (others := options_with(key, config_dirs)):
        hint = (
            f"It belongs to another option, such as {section}={others[0]}. To compare options whose settings "
            "differ, run a sweep for each with the same name=."
        )
    elif not section or not hint.endswith("?"):
        elsewhere = [setting for setting in known if setting.endswith(f".{name}")]
        hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else hint
    if section and not hint.endswith("?"):
        hint += f" To pass an argument that the option's file does not list, write +{key}=…"
    return f"There is no setting '{key}'. {hint}".strip()


def parse_value(override: str) -> object:
    """The value of `key=value`, by Hydra's grammar."""
    with explaining_errors([override], ()):
        parsed = OverridesParser.create().parse_overrides([quote_for_hydra(override)])[0]
    if parsed.is_sweep_override() and ", " in override:  # a sentence, not a list
        return override.partition("=")[2]
    if parsed.is_sweep_override() or parsed.is_delete():
        raise UserError(f"{override!r} must give one value here.")
    return parsed.value()
