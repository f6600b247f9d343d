"""What becomes of a recipe's settings for an option when another option is chosen in its place."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from visionrig.config.checking import check_arguments
from visionrig.config.component import Component
from visionrig.config.composition import choices_of, compose_with_hydra, parse_value
from visionrig.config.groups import DATASET_SETTINGS, SPLIT_SETTINGS
from visionrig.config.identity import Settings
from visionrig.config.options import CONF
from visionrig.config.overrides import override_key
from visionrig.config.rates import OWN_RATES, suitable_rates
from visionrig.config.schema import SET_GROUPS
from visionrig.config.tree import Tree, flatten, node_at, plain, remove_key, within
from visionrig.errors import UserError

_ABSENT = object()
_STEP = re.compile(r"(.*\baug(\.views\.[^.]+)?\.(train|eval|after_norm)\.[^.]+)\..+")


@dataclass(frozen=True)
class RecipeFit:
    """How a composed config must change because its recipe's settings do not fit."""

    restored: Settings = field(default_factory=dict)  # the new options' own values, and fitting rates
    removed: list[str] = field(default_factory=list)  # keys that the new options lack
    notes: list[str] = field(default_factory=list)  # lines for the log

    def applied(self, tree: Tree) -> Tree:
        tree = copy.deepcopy(tree)
        for key, value in self.restored.items():
            section, _, name = key.rpartition(".")
            (node_at(tree, section) or {})[name] = value
        for key in self.removed:
            remove_key(tree, key)
        return tree

    def as_overrides(self) -> list[str]:
        restored = (f"{key}={json.dumps(value)}" for key, value in self.restored.items())
        return [*restored, *(f"~{key}" for key in dict.fromkeys(self.removed))]


def fit_recipe(
    tree: Tree, overrides: Sequence[str], choices: Mapping[str, str], config_dirs: Sequence[str]
) -> RecipeFit:
    """Undo what was tuned for other options than those chosen, and give the model a rate that suits it."""
    fit = RecipeFit()
    overridden = list(map(override_key, overrides))
    swaps_option = bool(set(overridden) & (set(choices) - {"experiment"}))
    for override in overrides:
        if "={" in override:  # It can set several keys.
            overridden += flatten({override_key(override): parse_value(override)})
    recipe = choices.get("experiment")
    if recipe and swaps_option:
        _fit_to_options(fit, tree, recipe, overridden, choices, config_dirs)
    _fit_to_targets(fit, tree, overridden, choices)
    if _files_of("optimizer", choices.get("optimizer")):  # An option of the user's has their own rate.
        _fit_rate(fit, fit.applied(tree), recipe, overridden, config_dirs)
    return fit


def _fit_to_targets(
    fit: RecipeFit, tree: Tree, overridden: Sequence[str], choices: Mapping[str, str]
) -> None:
    """Another `_target_` keeps only those of the option's own settings that it takes."""
    for group in ("dataset", "split", "model", "optimizer", "schedule", "loss", "task"):
        option: Tree = {}
        for file in map(_parsed, _files_of(group, choices.get(group))):
            option |= file.get(group, file)  # Some options are written from the root.
        node = node_at(tree, group) or {}
        if option.pop("_target_", "???") in ("???", node.get("_target_")):
            continue
        with suppress(UserError):  # A target that cannot be found is refused later.
            component = Component.parse(group, node)
            for name, value in option.items():
                is_options_own = node.get(name, _ABSENT) == value and f"{group}.{name}" not in overridden
                if is_options_own and name not in DATASET_SETTINGS and not component.takes(name):
                    fit.removed.append(f"{group}.{name}")


def _fit_rate(
    fit: RecipeFit, tree: Tree, recipe: str | None, overridden: Sequence[str], config_dirs: Sequence[str]
) -> None:
    """A rate is left alone if the command or a recipe of the user's has given it."""
    optimizer, model, task = (node_at(tree, group) or {} for group in ("optimizer", "model", "task"))
    is_plain = all(isinstance(optimizer.get(key), int | float) for key in ("lr", "backbone_lr_scale"))
    has_targets = optimizer.get("_target_") in OWN_RATES and "_target_" in model and "_target_" in task
    if not (is_plain and has_targets):
        return
    is_built_in = bool(_files_of("experiment", recipe))
    files = () if is_built_in else _files_of("experiment", recipe, config_dirs)
    given = {*overridden, *_settings_in(files)} - fit.restored.keys()
    if "optimizer.lr" in given or optimizer["lr"] <= 0:
        return
    rates = {f"optimizer.{name}": value for name, value in suitable_rates(tree).items()}
    if rates := {key: value for key, value in rates.items() if key not in given}:
        fit.restored.update(rates)
        fit.notes.append(f"optimizer: {_listed(rates)}, to suit this model")


def _listed(settings: Settings) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())


def _fit_to_options(
    fit: RecipeFit,
    tree: Tree,
    recipe: str,
    overridden: Sequence[str],
    choices: Mapping[str, str],
    config_dirs: Sequence[str],
) -> None:
    """Drop a recipe's settings for an option, or for one aug step, if the new option refuses any of them.

    If it takes all of them, they stay. But a rate means something else to another kind of optimiser.
    """
    files = _files_of("experiment", recipe, config_dirs)
    settings = _settings_in(files)
    for group, own in _own_choices(recipe, tuple(config_dirs), files).items():
        if choices.get(group, own) == own:
            continue
        was = f"{group}={own}"
        swap = f"{group}={choices[group]}"
        for key, tuned in _by_component(settings, group, overridden).items():
            listed = _listed(tuned)
            is_foreign = "optimizer.lr" in tuned and not _is_same_optimizer(tree, was, config_dirs)
            if _takes_all(tree, key, tuned) and not is_foreign:
                fit.notes.append(f"recipe: {listed}, tuned for {was}, also holds for {swap}")
            else:
                fit.notes.append(f"recipe: dropping {listed}, which went with {was} and does not fit {swap}")
                _take_back(fit, tuned, swap, overridden, config_dirs)


def _is_same_optimizer(tree: Tree, option: str, config_dirs: Sequence[str]) -> bool:
    return compose_with_hydra([option], config_dirs).optimizer._target_ == tree["optimizer"].get("_target_")


def _files_of(group: str, option: str | None, config_dirs: Sequence[str] = ()) -> tuple[str, ...]:
    """The text of the option's file, after those of the options that it builds on."""
    places = (Path(folder, group, f"{option}.yaml") for folder in (str(CONF), *config_dirs))
    file = next(filter(Path.is_file, places), None)
    if file is None:
        return ()
    text = file.read_text("utf-8")
    bases = [entry for entry in _parsed(text).get("defaults", ()) if isinstance(entry, str)]
    return (*(text for base in bases for text in _files_of(group, base, config_dirs)), text)


def _settings_in(files: Sequence[str]) -> Settings:
    return {key: value for file in files for key, value in flatten(_parsed(file)).items()}


@cache
def _parsed(text: str) -> Tree:
    """OmegaConf reads numbers such as 1e-4 as Hydra does, which PyYAML would take for text."""
    return plain(cast(DictConfig, OmegaConf.create(text)))


@cache
def _own_choices(recipe: str, config_dirs: tuple[str, ...], files: tuple[str, ...]) -> dict[str, str]:
    """`files` is part of the cache's key, so that an edited recipe is composed again."""
    try:
        return choices_of(compose_with_hydra([f"experiment={recipe}"], config_dirs).hydra)
    except UserError:  # The recipe leaves a choice to the command line, so it has no options of its own.
        return {}


def _by_component(settings: Settings, group: str, overridden: Sequence[str]) -> dict[str, Settings]:
    """The recipe's settings for the group's option, by the key of the component that takes them."""
    kind, _, place = group.partition("@")
    place = place or kind
    # Every dataset or split takes these, and a further set's aug, norm and split are options of their own.
    common = {"dataset": (*DATASET_SETTINGS, *SET_GROUPS), "split": SPLIT_SETTINGS}
    shared = [f"{place}.{name}" for name in common.get(kind, ())]
    found: dict[str, Settings] = {}
    for key, value in settings.items():
        if key.startswith(f"{place}.") and not within(key, shared) and key not in overridden:
            if step := _STEP.fullmatch(key):
                found.setdefault(step[1], {})[key] = value
            elif kind != "aug":
                found.setdefault(place, {})[key] = value
    # A component that the recipe names itself, such as a step that it adds, belongs to no option.
    return {key: tuned for key, tuned in found.items() if f"{key}._target_" not in tuned}


def _takes_all(tree: Tree, key: str, tuned: Settings) -> bool:
    node = node_at(tree, key) or {}
    names = {setting.removeprefix(f"{key}.").partition(".")[0] for setting in tuned} - {"enabled"}
    given = {name: value for name, value in node.items() if name in names}
    try:
        target = Component.parse(key, node).locate()
        typed = target.__module__.startswith("visionrig.") and "${" not in str(given)
        check_arguments(target, given, key, typed=typed)
    except UserError:
        return False
    return True


def _take_back(
    fit: RecipeFit, tuned: Settings, swap: str, overridden: Sequence[str], config_dirs: Sequence[str]
) -> None:
    """Give each setting the new option's own value. If it has none, remove the key, or its whole step."""
    group, _, option = swap.partition("=")
    kind, _, place = group.partition("@")
    own = plain(compose_with_hydra([f"{kind}={option}"], config_dirs))[kind]
    values = flatten(own, f"{place or kind}.")
    needed = [*values, *overridden, *(f"{place or kind}.{name}" for name in own)]
    for key in tuned:
        if key in values:
            fit.restored[key] = values[key]
        else:
            parents = accumulate(key.split("."), "{}.{}".format)
            unneeded = (parent for parent in parents if not any(within(kept, [parent]) for kept in needed))
            fit.removed.append(next(unneeded, key))
