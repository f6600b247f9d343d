"""The config of a run, as the typed object that everything outside `config/` reads."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from visionrig.config.checking import check_arguments, check_value
from visionrig.config.component import Component
from visionrig.config.groups import (
    AugConfig,
    DatasetConfig,
    LauncherConfig,
    MetricsConfig,
    NormConfig,
    ScheduleConfig,
    Section,
    SplitConfig,
    Stack,
    TaskConfig,
)
from visionrig.config.tree import Tree, find_targets, interpolate, literal
from visionrig.data.loading.config import Loading
from visionrig.errors import UserError
from visionrig.ranges import Auto, Interpolation, Sides
from visionrig.training.config import Trainer

SET_GROUPS = ("aug", "norm", "split")  # those that a further set may have of its own

# The groups that always have the same `_target_`, which names their dataclass.
_FIXED_TARGETS = {Trainer: "visionrig.training.Trainer", Loading: "visionrig.data.Loading"}
_ABSENT = object()


def _setting() -> Any:
    """A cached property that resolves the key of its name, and checks the value against its annotation.

    That is done on first use, because `${image_size}` has no value until the data has been read.
    """

    def read(config: "Config") -> Any:
        key = str(attribute.attrname)
        if key not in config.tree and key != "launcher":  # A stored config has no launcher.
            raise UserError(f"The config has no '{key}', which cannot be removed.")
        return _parse(key, config.resolved_entry(key) if key in config.tree else None)

    attribute = cached_property(read)
    return attribute


class Config:
    """A config never changes. Deciding an `auto` makes a new one, in which every `${…}` follows suit.

    To add a key, give it a line here, a default in conf/config.yaml and an entry in `upgrade.ADDED`.
    If it changes no result, it also belongs in `identity.INCIDENTAL`.
    """

    seed: Annotated[int, Field(ge=0, lt=2**63)] = _setting()
    name: str | Annotated[float, Field(allow_inf_nan=True)] | None = _setting()
    data_dir: str | int = _setting()
    init_from: str | None = _setting()
    on_change: Literal["stop", "retrain", "keep"] = _setting()
    image_size: Sides | Auto = _setting()
    tile_scale: Annotated[float, Field(gt=0, le=4)] | Auto | None = _setting()
    channels: PositiveInt | Auto = _setting()
    interpolation: Interpolation | Auto = _setting()
    crop_fraction: Annotated[float, Field(gt=0, le=2)] | Auto | None = _setting()

    dataset: DatasetConfig = _setting()
    split: SplitConfig = _setting()
    aug: AugConfig = _setting()
    norm: NormConfig = _setting()
    loader: Loading = _setting()
    model: Component = _setting()
    task: TaskConfig = _setting()
    loss: Component | None = _setting()  # None leaves the task its own loss
    metrics: MetricsConfig = _setting()
    callbacks: Stack = _setting()
    logger: Stack = _setting()
    optimizer: Component = _setting()
    schedule: ScheduleConfig = _setting()
    trainer: Trainer = _setting()
    launcher: LauncherConfig = _setting()

    def __init__(self, tree: Tree, origin: "Config | None" = None) -> None:
        self.tree = tree  # as it is written, with its `${…}`
        # OmegaConf is slow, so a config shares what has been resolved with the one that it was made from.
        self.memo: dict[str, Any] = origin.memo if origin else {}

    def resolved_entry(self, key: str) -> Any:
        return interpolate(self.tree, key, self.memo)

    def components(self) -> list[Component]:
        """Everything that names code, at any depth and in any set, as it is written."""
        return [Component(key, tree) for key, tree in find_targets(self.tree)]

    def targets(self) -> list[str]:
        """The names of all that code, with a value in place of any `${…}`."""
        names = [component.target for component in self.components()]
        if "${" in str(names):
            return [str(node["_target_"]) for _, node in find_targets(self.resolved())]
        return names

    def refers_to(self, key: str, section: str | None = None) -> bool:
        """Whether `${key}` is used anywhere, or in one section."""
        return f"${{{key}}}" in str(self.tree[section] if section else self.tree)

    @property
    def aug_size(self) -> Sides | None:
        """`aug.size` alone. It helps to decide `image_size`, on which the rest of `aug` may depend."""
        return Config(self.tree | {"aug": {"size": self.tree["aug"].get("size")}}).aug.size

    def updated(self, **changes: Any) -> "Config":
        """With other values for these attributes. Whatever stays the same inside them keeps its `${…}`."""
        merged = {
            key: _merge(self.tree[key], _as_tree(getattr(self, key)), _as_tree(value))
            for key, value in changes.items()
        }
        return Config(self.tree | merged, self)

    def with_task_settings(self, **changes: Any) -> "Config":
        return Config(self.tree | {"task": self.tree["task"] | literal(changes)}, self)

    def with_steps_first(self, steps: Mapping[str, Tree], section: Section, view: str) -> "Config":
        """With these aug steps in front of the section's own. They may use `${…}`."""
        tree = copy.deepcopy(self.tree)
        node = tree["aug"]["views"][view] if view else tree["aug"]
        node[section] = {**copy.deepcopy(steps), **node.get(section, {})}
        return Config(tree, self)

    def resolved(self) -> Tree:
        """With a value in place of each `${…}`, as a run stores it. The launcher is no part of a run."""
        return {key: self.resolved_entry(key) for key in self.tree if key != "launcher"}

    def frozen(self) -> "Config":
        """The same values, none of which depends on the environment or on another any more."""
        return Config(literal(self.resolved()))

    @property
    def set_names(self) -> list[str]:
        """The names of the further datasets, which stand under `sets`."""
        if not isinstance(self.tree.get("sets"), dict):
            raise UserError("'sets' holds datasets by name, as in +dataset@sets.target=usps.")
        return list(self.tree["sets"])

    def of_set(self, name: str) -> "Config":
        """The config as it would be if this set were its `dataset`. The rest is the run's."""
        node = self.tree["sets"][name]
        if not isinstance(node, dict) or "_target_" not in node:
            raise UserError(f"sets.{name} needs a dataset option, as in +dataset@sets.{name}=mnist.")
        dataset = {key: value for key, value in node.items() if key not in SET_GROUPS}
        dataset = literal(interpolate({**self.tree, "sets": {name: dataset}}, "sets", self.memo)[name])
        # The run's pattern for groups is about the paths of its own dataset.
        inherited = self.tree | {"split": self.tree["split"] | {"group_by": None}}
        own = {group: node.get(group) or inherited[group] for group in SET_GROUPS}
        if stray := [group for group, option in own.items() if not isinstance(option, dict)]:
            raise UserError(
                f"To choose the {stray[0]} of a set, write +{stray[0]}@sets.{name}.{stray[0]}=OPTION."
            )
        if name == "unlabelled" and "split" not in node:  # Nothing of it is scored, so nothing is held out.
            own["split"] = {"_target_": "visionrig.data.splits.none"}
        own["split"] = {"copies": self.split.copies} | own["split"]
        own["aug"] = AugConfig().tree | own["aug"]
        own["dataset"] = {"download": self.dataset.download, **dataset}
        return Config(self.tree | own | {"sets": {}}, self)

    def with_set(self, name: str, own: "Config") -> "Config":
        """The way back from `of_set`, once everything in the set's config has been decided."""
        node = own.resolved_entry("dataset") | {group: own.resolved_entry(group) for group in SET_GROUPS}
        return Config(self.tree | {"sets": self.tree["sets"] | {name: literal(node)}}, self)


KEYS = tuple(Config.__annotations__)  # all top-level keys but `sets`, for which there is `of_set`


@contextmanager
def naming_set(name: str) -> Iterator[None]:
    """A message about a further set speaks of `dataset`, `aug` and so on, so this says whose they are."""
    try:
        yield
    except UserError as error:
        raise UserError(f"In sets.{name}, which takes the keys of a dataset: {error}") from None


def _parse(key: str, value: Any) -> Any:
    kind = Config.__annotations__[key]
    if hasattr(kind, "parse"):
        return kind.parse(key, value)
    if kind == Component | None:
        return Component.parse(key, value) if value else None
    if kind in _FIXED_TARGETS:
        component = Component.parse(key, value)
        if component.target != _FIXED_TARGETS[kind]:
            raise UserError(f"{key}._target_ must be {_FIXED_TARGETS[kind]}.")
        check_arguments(kind, component.arguments, key)
        return kind(**component.arguments)
    check_value(Config, key, value, key)
    return value


def _as_tree(value: Any) -> Any:
    if type(value) in _FIXED_TARGETS:
        return {"_target_": _FIXED_TARGETS[type(value)], **asdict(value)}
    return getattr(value, "tree", value)


def _merge(written: Any, old: Any, new: Any) -> Any:
    """Change a value as it is `written` so that it means `new`, keeping the text of whatever equals `old`.

    `old` is what it means now. That may include defaults that are not written, and those stay unwritten.
    """
    if old == new:
        return written
    if not all(isinstance(tree, dict) for tree in (written, old, new)):
        return literal(new)
    merged = {key: _merge(written.get(key, _ABSENT), old.get(key, _ABSENT), new[key]) for key in new}
    return {key: value for key, value in merged.items() if value is not _ABSENT}
