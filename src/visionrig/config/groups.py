"""The groups whose settings visionrig reads itself, instead of only passing them to a `_target_`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import product, takewhile
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveInt

from visionrig.config.checking import check_arguments
from visionrig.config.component import Component
from visionrig.config.tree import Tree
from visionrig.errors import UserError
from visionrig.ranges import Auto, Sides, ValueRange

Section = Literal["train", "eval", "after_norm"]
SECTIONS: tuple[Section, ...] = get_args(Section)
BYTE_SECTIONS: tuple[Section, ...] = ("train", "eval")  # those whose steps come before the normalisation
MAIN_VIEW = ""
STACKS = ("metrics", "callbacks", "logger")  # the groups whose options are entries by name


def _parse_common(kind: type, names: Sequence[str], key: str, value: Any) -> tuple[Component, Tree]:
    """An option without the settings that all options of its group share, and those settings."""
    whole = Component.parse(key, value)
    common = {name: value[name] for name in names if name in value}
    check_arguments(kind, common, key)
    return whole.without(common), common


@dataclass(frozen=True)
class DatasetConfig:
    """A reader, and the settings that every dataset has whatever its reader."""

    reader: Component
    download: bool = True
    classes: Sequence[str | int] | None = None
    max_per_class: PositiveInt | None = None
    max_images: PositiveInt | None = None
    value_range: ValueRange | None = "auto"
    bands: Annotated[Sequence[PositiveInt], Field(min_length=1)] | None = None
    exclude: str | list[str | int] | None = None  # a file, or a list of names

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        reader, common = _parse_common(cls, DATASET_SETTINGS, key, value)
        dataset = cls(reader, **common)
        ends: Any = dataset.value_range
        if dataset.bands and ends is None:
            raise UserError(
                f"{key}.value_range=null reads pictures as a viewer does, so it takes no {key}.bands."
            )
        if isinstance(ends, list):
            pairs = ends if isinstance(ends[0], list) else [ends]
            if any(black >= white for black, white in pairs):
                raise UserError(f"{key}.value_range={ends} is not valid: black must be less than white.")
        return dataset

    @property
    def tree(self) -> Tree:
        return self.reader.tree | {name: getattr(self, name) for name in DATASET_SETTINGS}


@dataclass(frozen=True)
class SplitConfig:
    """A function that divides a set, and the settings that every split has."""

    divider: Component
    copies: Literal["separate", "keep"] = "separate"
    group_by: str | None = None

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        divider, common = _parse_common(cls, SPLIT_SETTINGS, key, value)
        try:
            re.compile(common.get("group_by") or "")
        except re.error as error:
            raise UserError(f"{key}.group_by is not a regular expression: {error}.") from None
        return cls(divider, **common)

    @property
    def tree(self) -> Tree:
        return self.divider.tree | {name: getattr(self, name) for name in SPLIT_SETTINGS}


DATASET_SETTINGS = tuple(setting.name for setting in fields(DatasetConfig)[1:])
SPLIT_SETTINGS = tuple(setting.name for setting in fields(SplitConfig)[1:])


class NormConfig(Component):
    @property
    def undecided(self) -> dict[str, str]:
        """Those of `mean` and `std` that are still `auto` or `measured`, with that word."""
        return {key: self.tree[key] for key in ("mean", "std") if self.tree.get(key) in ("auto", "measured")}


class ScheduleConfig(Component):
    """A factor for each step, or else one of torch's schedulers, which has two settings of ours."""

    @property
    def is_scheduler(self) -> bool:
        return self.takes("optimizer")

    @property
    def constructor(self) -> Component:
        return self.without(["interval", "monitor"]) if self.is_scheduler else self

    @property
    def interval(self) -> str:
        interval = self.tree.get("interval", "epoch")
        if interval not in ("epoch", "step"):
            raise UserError(f"schedule.interval={interval} is not valid. Use epoch or step.")
        return interval

    @property
    def monitor(self) -> str | None:
        return self.tree.get("monitor") and str(self.tree["monitor"])


@dataclass(frozen=True)
class ViewConfig:
    """The steps that make one view of an image, by name. A further view is scored only if it has `eval`."""

    train: dict[str, Any] = field(default_factory=dict)
    eval: dict[str, Any] = field(default_factory=dict)
    after_norm: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AugConfig(ViewConfig):
    """The main view, and any further ones."""

    size: Sides | None = None
    views: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        if not isinstance(value, dict):
            raise UserError(f"'{key}' needs an option. See: visionrig list {key}")
        check_arguments(cls, value, key)
        for name, view in value.get("views", {}).items():
            check_arguments(ViewConfig, view or {}, f"{key}.views.{name}")
        return cls(**value)

    @property
    def tree(self) -> Tree:
        return asdict(self)

    def view_names(self, section: Section = "train") -> list[str]:
        """The main view first. One that is null is left out, and so is one that `eval` does not apply to."""
        names = [MAIN_VIEW, *(name for name, view in self.views.items() if view is not None)]
        return [name for name in names if section != "eval" or self.has_section(section, name)]

    def has_section(self, section: Section, view: str) -> bool:
        return view == MAIN_VIEW or section in (self.views[view] or {})

    def steps(self, section: Section, view: str = MAIN_VIEW) -> list[Component]:
        """In their order, without those that are null or have `enabled: false`."""
        nodes = (self.views[view] or {}).get(section, {}) if view else getattr(self, section)
        return list(_enabled(section_key(section, view), nodes, "a step").values())


def name_whole_sections(aug: Any) -> list[str]:
    """A section that has a `_target_` itself becomes one step, in place of any before it. Returns notes."""
    if not isinstance(aug, dict):
        return []
    notes = []
    views = aug.get("views")
    for view, name in product([aug, *(views.values() if isinstance(views, dict) else ())], SECTIONS):
        section = view.get(name) if isinstance(view, dict) else None
        if isinstance(section, dict) and "_target_" in section:
            steps = [key for key, node in section.items() if isinstance(node, dict) and "_target_" in node]
            earlier = [key for key in takewhile("_target_".__ne__, section) if key in steps]
            own = {key: node for key, node in section.items() if key not in steps}
            view[name] = {"compose": own} | {key: section[key] for key in steps if key not in earlier}
            for key in earlier:  # The eval steps may be written as references to these.
                if (view.get("eval") or {}).get(key) == f"${{aug.{name}.{key}}}":
                    view["eval"][key] = section[key]
            if earlier:
                notes.append(f"aug.{name}: its _target_ takes the place of {', '.join(earlier)}")
    return notes


def _enabled(key: str, nodes: Tree, what: str) -> dict[str, Component]:
    components = {}
    for name, node in nodes.items():
        if node is None:
            continue
        if not isinstance(node, dict) or "_target_" not in node:
            raise UserError(f"{key}.{name} is not {what}: it has no _target_.")
        enabled = node.get("enabled", True)
        if not isinstance(enabled, bool):
            raise UserError(f"{key}.{name}.enabled must be true or false.")
        if enabled:
            components[str(name)] = Component(f"{key}.{name}", node).without(["enabled"])
    return components


def section_key(section: Section, view: str) -> str:
    return f"aug.views.{view}.{section}" if view else f"aug.{section}"


@dataclass(frozen=True)
class LauncherConfig:
    """The settings of a launcher that are not Hydra's."""

    jobs: PositiveInt | Auto | None = None

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        check_arguments(cls, value or {}, key)
        return cls(**value or {})


@dataclass(frozen=True)
class TaskConfig:
    """A task, and the metric that it monitors, which may be one of `metrics` instead of its own."""

    component: Component
    monitor: str | None = None

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        component, common = _parse_common(cls, ["monitor"], key, value)
        return cls(component, **common)

    def constructor(self, metrics: Collection[str]) -> Component:
        """With `monitor` among its arguments if it takes that, and if the metric is its own."""
        own = self.monitor is not None and self.monitor not in metrics and self.component.takes("monitor")
        return self.component.with_arguments(monitor=self.monitor) if own else self.component


class Stack(dict[str, Component]):
    """A group whose options stack: its components by name, without those that are switched off."""

    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        if not isinstance(value, dict) or "_target_" in value:
            raise UserError(
                f"'{key}' holds its entries by name, as in the line `NAME: {{_target_: …}}`. "
                f"See: visionrig list {key}"
            )
        return cls(_enabled(key, value, "an entry"))


@dataclass(frozen=True)
class MetricConfig:
    component: Component
    higher_is_better: bool | None = None  # None leaves it to the metric's class


class MetricsConfig(dict[str, MetricConfig]):
    @classmethod
    def parse(cls, key: str, value: Any) -> Self:
        metrics = cls()
        for name, entry in Stack.parse(key, value).items():
            component, common = _parse_common(MetricConfig, ["higher_is_better"], entry.key, entry.tree)
            metrics[name] = MetricConfig(component, **common)
        return metrics
