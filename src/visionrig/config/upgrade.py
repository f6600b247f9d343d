"""The config's version, and how a config that an earlier visionrig stored is brought up to it."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from visionrig.config.tree import Tree, find_targets, flatten, node_at, remove_key
from visionrig.errors import UserError
from visionrig.model_names import is_plain_vit

VERSION_KEY = "_version_"
_IN_PACKAGE = re.compile(
    r"(visionrig\.(?:augment|callbacks|data\.readers|loggers|losses|metrics|models|tasks))\..+\.(\w+)"
)


@dataclass(frozen=True)
class Added:
    """A key or a whole group that the first release did not have."""

    key: str
    default: Any  # the value with which a run does what it did before there was such a key
    targets: tuple[str, ...] = ()  # for a key that only some options have, those options' `_target_`s
    option: str | None = None  # for a group, the name of the option that gives the default
    # For an older key whose null has a new meaning: which sections get the default in place of their null.
    renews: Callable[[Tree], bool] | None = None


def _readers(*names: str) -> tuple[str, ...]:
    return tuple(f"visionrig.data.readers.{name}" for name in names)


def _names_only_scored_parts(dataset: Tree) -> bool:
    return not dataset.get("train") and bool(dataset.get("val") or dataset.get("test"))


_TABLES = _readers("lists", "huggingface", "webdataset")
_COCO = _readers("coco", "coco_masks")
_ON_ENCODERS = "visionrig.models.UNet", "visionrig.models.FCOS"
_SEGMENTATION = ("visionrig.tasks.Segmentation",)

# Append an entry for every new key, and never reorder them: each one raises the version by 1.
# Stored configs then get the key, and a run that leaves it at this default keeps its identity.
ADDED: list[Added] = [
    Added("loss", {}, option="auto"),
    Added("metrics", {}, option="none"),
    Added("callbacks", {}, option="none"),
    Added(
        "logger", {"tensorboard": {"_target_": "visionrig.loggers.TensorBoardLogger"}}, option="tensorboard"
    ),
    Added("on_change", "stop"),
    Added("task.monitor", None),
    Added("dataset.value_range", None),
    Added("dataset.legacy", True),
    *(
        Added(f"dataset.{name}", None, targets=("visionrig.data.readers.lists",))
        for name in ("path_column", "label_column", "part_column", "group_column", "separator")
    ),
    Added("dataset.colors", None, targets=("visionrig.data.readers.masks",)),
    Added("loader.cache_format", "raw"),
    Added("trainer.progressive_sizes", None),
    Added("dataset.exclude", None),
    Added(
        "optimizer.layer_decay",
        None,
        targets=("visionrig.training.optimizers.adam", "visionrig.training.optimizers.sgd"),
    ),
    Added("split.copies", "keep"),
    Added("split.group_by", None),
    Added("dataset.part_column", False, _TABLES, renews=lambda dataset: True),
    *(Added(f"dataset.{part}", False, _COCO, renews=_names_only_scored_parts) for part in ("val", "test")),
    *(Added(f"dataset.{part}", None, _TABLES[1:]) for part in ("train", "val", "test")),
    *(Added(f"dataset.{name}", None, _TABLES) for name in ("uncertain", "blank")),
    Added("dataset.box_format", "xywh", (*_TABLES, _COCO[0])),
    Added("dataset.sort_classes", True, _TABLES[2:]),
    Added("dataset.missing_labels", "empty", _readers("yolo")),
    Added("dataset.keypoints", "auto", _readers("yolo")),
    Added("trainer.min_epochs", 10),
    Added("trainer.min_steps", None),
    Added("model.freeze", False, _ON_ENCODERS),
    Added("model.pyramid", False, _ON_ENCODERS, renews=lambda model: is_plain_vit(model.get("name", ""))),
    Added("task.coarse_loss", False, _SEGMENTATION),
    Added("task.balance", 0.0, _SEGMENTATION),
    Added("dataset.bands", None),
    Added("tile_scale", None),
    Added("model.whitening_bias", False, ("visionrig.models.WhitenedNet",)),
    Added("model.ceil_mode", True, ("visionrig.models.WhitenedNet",)),
]

# Keys that releases have stored, and that mean nothing any more. They keep their places in `ADDED`.
REMOVED = ("dataset.legacy",)


def public_target(name: Any) -> Any:
    """A class that was given from Python is stored under its file, which may move. Its package stays."""
    found = _IN_PACKAGE.fullmatch(name) if isinstance(name, str) else None
    return f"{found[1]}.{found[2]}" if found else name


def current_version() -> int:
    return 1 + len(ADDED)


def upgrade(stored: Tree, source: object) -> Tree:
    """A stored config with the keys of today. The first release wrote no version."""
    tree = copy.deepcopy(stored)
    version = tree.pop(VERSION_KEY, 1)
    if not isinstance(version, int) or not 1 <= version <= current_version():
        raise UserError(
            f"{source} has config version {version}, and this visionrig reads up to version "
            f"{current_version()}. Upgrade visionrig."
        )
    # A further set holds a dataset's keys, and beside them its own aug, norm and split.
    sets = [{**node, "dataset": node} for node in (node_at(tree, "sets") or {}).values()]
    for added in ADDED[version - 1 :]:
        section, _, name = added.key.rpartition(".")
        for node in (node_at(owner, section) for owner in (tree, *sets)):
            if node is None:
                continue
            is_due = node.get(name) is None and added.renews(node) if added.renews else name not in node
            # At the root, a key of this name was the user's own variable, whose value has been filled in.
            if (is_due or not section) and (not added.targets or node.get("_target_") in added.targets):
                node[name] = copy.deepcopy(added.default)
    for _, node in find_targets(tree):
        node["_target_"] = public_target(node["_target_"])
    for owner, key in product((tree, *sets), REMOVED):
        remove_key(owner, key)
    return tree


def upgrade_choices(stored: Mapping[str, str]) -> dict[str, str]:
    """A stored run's option in each group, with the default one of every group that has been added since."""
    defaults = {added.key: added.option for added in ADDED if added.option and added.key not in stored}
    return {**stored, **defaults}


def added_at_default(settings: Mapping[str, Any], key: str, own_key: str) -> bool:
    """Whether this setting has been added since the first release, and still has its default.

    `own_key` is what the key is called outside a further set.
    """
    return any(
        (own_key, settings[key]) in flatten({added.key: added.default}).items()
        for added in ADDED
        if own_key.startswith(added.key) and not added.renews
        if not added.targets or settings.get(f"{key.rpartition('.')[0]}._target_") in added.targets
    )
