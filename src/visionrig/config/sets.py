"""A run's further datasets. Each stands under `sets`, and may have an aug, a norm and a split of its own."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from visionrig.config.tree import Config, interpolated, literal
from visionrig.errors import UserError

OWN_GROUPS = ("aug", "norm", "split")
_BLANK_AUG: Config = {"size": None, "train": {}, "eval": {}, "after_norm": {}, "views": {}}


def dataset_nodes(config: Config) -> list[Config]:
    return [config["dataset"], *config["sets"].values()]


def for_set(config: Config, name: str) -> Config:
    """The config as it would be if this set were its `dataset`. What the set does not say is the run's."""
    node = config["sets"][name]
    if not isinstance(node, dict) or "_target_" not in node:
        raise UserError(f"sets.{name} needs a dataset option, as in +dataset@sets.{name}=mnist.")
    dataset = {key: value for key, value in node.items() if key not in OWN_GROUPS}
    dataset = literal(interpolated({**config, "sets": {name: dataset}}, "sets")[name])
    own = {group: copy.deepcopy(node.get(group) or config[group]) for group in OWN_GROUPS}
    if name == "unlabelled" and "split" not in node:  # nothing of it is scored, so nothing is held out
        own["split"] = {"_target_": "visionrig.data.splits.none"}
    own["aug"] = copy.deepcopy(_BLANK_AUG) | own["aug"]
    download = config["dataset"].get("download", True)
    return {**config, **own, "dataset": {"download": download, **dataset}, "sets": {}}


def as_set(config: Config) -> Config:
    """The way back from `for_set`, with every `${…}` settled."""
    return literal(
        interpolated(config, "dataset") | {group: interpolated(config, group) for group in OWN_GROUPS}
    )


@contextmanager
def naming_set(name: str) -> Iterator[None]:
    """Messages speak of `dataset`, `aug` and so on, so say whose."""
    try:
        yield
    except UserError as error:
        raise UserError(f"In sets.{name}, which takes the keys of a dataset: {error}") from None
