"""The steps of an `aug` section, as transforms."""

import copy
from typing import Any, get_args

from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment import Cutout
from visionrig.augment.pipeline import Steps
from visionrig.config import targets
from visionrig.config.tree import Config, targeted
from visionrig.errors import UserError, suggest
from visionrig.ranges import Interpolation

SECTIONS = ("train", "eval", "after_norm")

# Arguments that torchvision takes as enumerations, which YAML can only name.
_NAMED = {
    "interpolation": {
        name: InterpolationMode(name) for name in (*get_args(Interpolation), "nearest-exact", "box")
    },
    "policy": {policy.value: policy for policy in v2.AutoAugmentPolicy},
}
_RANDOM = (v2.AugMix, v2.AutoAugment, v2.ColorJitter, v2.RandAugment, v2.TrivialAugmentWide, Cutout)


def views_of(aug: Config) -> dict[str, Config]:
    """What holds each view's sections. The main view has no name, and a view that is null is left out."""
    return {"": aug} | {name: view for name, view in (aug.get("views") or {}).items() if view is not None}


def step_nodes(aug: Config, section: str, view: str = "") -> dict[str, Config]:
    """The section's steps by config key, without those that are null or have `enabled: false`."""
    nodes = {}
    for name, node in (views_of(aug)[view].get(section) or {}).items():
        key = f"aug.views.{view}.{section}.{name}" if view else f"aug.{section}.{name}"
        if node is not None and not (isinstance(node, dict) and "_target_" in node):
            raise UserError(f"{key} is not a step: it has no _target_.")
        if node is not None and not isinstance(node.get("enabled", True), bool):
            raise UserError(f"{key}.enabled must be true or false.")
        if node is not None and node.get("enabled", True):
            nodes[key] = {argument: value for argument, value in node.items() if argument != "enabled"}
    return nodes


def build_steps(aug: Config, section: str, view: str = "", annotated: bool = False) -> Steps:
    nodes = copy.deepcopy(step_nodes(aug, section, view))
    for _, node in targeted(nodes) if annotated else ():
        if node.get("fill") and node["_target_"].startswith("torchvision."):  # a colour is no class
            node["fill"] = {tv_tensors.Mask: 0, "others": node["fill"]}
    steps = {key: _build(node, key) for key, node in nodes.items()}
    for key, step in steps.items():
        kind = type(step)
        stock_random = kind.__module__.startswith("torchvision.") and kind.__name__.startswith("Random")
        if section == "eval" and (stock_random or isinstance(step, _RANDOM)):
            raise UserError(
                f"{key} is random, and evaluation is never augmented. For averaging, see task.tta."
            )
    return steps


def _build(node: Config, key: str) -> Any:
    named = {}
    if str(node["_target_"]).startswith("torchvision."):
        for argument, known in _NAMED.items():
            if isinstance(name := node.get(argument), str):
                if name not in known:
                    raise UserError(f"{key}.{argument}={name} is not valid. {suggest(name, known)}")
                named[argument] = known[name]
    return targets.build(
        {argument: node[argument] for argument in node if argument not in named}, key, **named
    )
