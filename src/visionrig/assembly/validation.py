"""Checking a config's names, types and ranges, before any data is read."""

import copy
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from visionrig.assembly.steps import SECTIONS, step_nodes, views_of
from visionrig.config import targets
from visionrig.config.sets import OWN_GROUPS, for_set, naming_set
from visionrig.config.tree import Config, interpolated, targeted
from visionrig.data.subset import Subset
from visionrig.errors import UserError, suggest
from visionrig.ranges import Auto, Interpolation, Sides

# For each group, the arguments that the launcher passes to a target that takes them.
SUPPLIED = {
    "dataset": ("classes", "download"),
    "split": ("data",),
    "norm": (),
    "loader": (),
    "model": ("in_channels", "image_size", "num_classes", "load_weights", "facts"),
    "task": ("model", "classes", "facts"),
    "optimizer": ("model", "params", "precision"),
    "schedule": (),
    "trainer": (),
}
_STAND_INS = {"image_size": 224, "channels": 3, "interpolation": "bilinear", "crop_fraction": 0.875}


def _root(
    seed: Annotated[int, Field(ge=0, lt=2**63)],
    name: str | Annotated[float, Field(allow_inf_nan=True)] | None,
    data_dir: str | int,
    image_size: Sides | Auto,
    channels: Literal[1, 3, "auto"],
    interpolation: Interpolation | Auto,
    crop_fraction: Annotated[float, Field(gt=0, le=2)] | Auto | None,
    init_from: str | None,
) -> None:
    """The settings outside any group."""


def _aug(
    size: Sides | None,
    train: dict[str, Any],
    eval: dict[str, Any],
    after_norm: dict[str, Any],
    views: dict[str, dict[str, Any] | None],
) -> None:
    """The settings of the one group that has no `_target_` of its own."""


def _view(train: dict[str, Any], eval: dict[str, Any], after_norm: dict[str, Any]) -> None:
    """The settings of each of `aug.views`."""


def _dataset(download: bool) -> None:
    """The setting that every dataset has beside those of `Subset`."""


def _launcher(jobs: PositiveInt | Auto) -> None:
    """The settings of a launcher that are not Hydra's."""


def reader_node(dataset: Config) -> Config:
    """The part of the dataset's settings that is its reader's alone."""
    return {
        key: value for key, value in dataset.items() if key not in (*targets.parameters(Subset), "download")
    }


def subset_settings(dataset: Config) -> Config:
    return {key: dataset.get(key) for key in targets.parameters(Subset)}


def validate(requested: Config) -> None:
    _check_root(requested)
    draft = copy.deepcopy(requested)
    draft.update({key: value for key, value in _STAND_INS.items() if draft[key] == "auto"})
    config = interpolated({**draft, "sets": {}})
    targets.check_arguments(_launcher, config.get("launcher") or {}, "launcher")
    _check_groups(config, list(SUPPLIED))
    for name in draft["sets"]:
        own = for_set(draft, name)
        with naming_set(name):
            groups = {group: interpolated(own, group) for group in ("dataset", *OWN_GROUPS)}
            _check_groups(groups, ["dataset", "norm", "split"])


def _check_groups(config: Config, groups: list[str]) -> None:
    """Those with a `_target_`, and `aug`."""
    config["norm"].update(
        {key: 0.5 for key, value in config["norm"].items() if value in ("auto", "measured")}
    )
    targets.check_arguments(Subset, subset_settings(config["dataset"]), "dataset")
    targets.check_arguments(_dataset, {"download": config["dataset"].get("download", True)}, "dataset")
    targets.check_arguments(_aug, config["aug"], "aug")
    nodes = {group: config[group] for group in groups} | {"dataset": reader_node(config["dataset"])}
    for view, node in views_of(config["aug"]).items():
        if view:
            targets.check_arguments(_view, node, f"aug.views.{view}")
        for section in SECTIONS:
            nodes |= step_nodes(config["aug"], section, view)
    for top, node in nodes.items():
        for key, each in targeted(node, top):
            targets.check(each, key, SUPPLIED.get(key, ()))


def _check_root(requested: Config) -> None:
    own = targets.parameters(_root)
    known = [*own, *SUPPLIED, "aug", "sets", "launcher"]
    for key in requested:
        if key not in known and f"${{{key}" not in str(requested):
            raise UserError(
                f"There is no setting '{key}', and nothing refers to ${{{key}}}. {suggest(key, known)}"
            )
    for key in known[:-1]:
        if key not in requested:
            raise UserError(f"The config has no '{key}', which cannot be removed.")
    for group in (*SUPPLIED, "aug"):
        if not isinstance(requested[group], dict) or ("_target_" not in requested[group] and group != "aug"):
            raise UserError(f"'{group}' needs an option with a _target_. See: visionrig list {group}")
    if not isinstance(requested["sets"], dict):
        raise UserError("'sets' holds datasets by name, as in +dataset@sets.target=usps.")
    values = {key: interpolated(requested, key) for key in own}
    targets.check_arguments(_root, values, "")
