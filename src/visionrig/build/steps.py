"""The steps of an `aug` section, as transforms."""

import copy
from itertools import pairwise
from typing import Any, get_args

import numpy as np
from torchvision import transforms
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment import AlternatingFlip, Cutout, Mosaic, Normalize
from visionrig.augment.albumentations import Albumentations
from visionrig.augment.moving import MovingMask
from visionrig.augment.pipeline import Steps
from visionrig.augment.unpacking import Stages, unpack
from visionrig.config.component import Component
from visionrig.config.groups import BYTE_SECTIONS, MAIN_VIEW, AugConfig, Section, section_key
from visionrig.errors import UserError, suggest
from visionrig.ranges import Interpolation

# Arguments that torchvision takes as enumerations, which YAML can only name.
_NAMED = {
    "interpolation": {
        name: InterpolationMode(name) for name in (*get_args(Interpolation), "nearest-exact", "box")
    },
    "policy": {policy.value: policy for policy in v2.AutoAugmentPolicy},
}
_RANDOM = (
    v2.AugMix,
    v2.AutoAugment,
    v2.ColorJitter,
    v2.RandAugment,
    v2.TrivialAugmentWide,
    AlternatingFlip,
    Cutout,
    Mosaic,
)


def build_steps(aug: AugConfig, section: Section, view: str = MAIN_VIEW, spatial: bool = False) -> Steps:
    """Those steps of `train` or `eval` that work on bytes."""
    return build_stages(aug, section, view, spatial).on_bytes


def build_after_norm(aug: AugConfig, view: str, num_classes: int) -> Steps:
    """A function of images and targets is a batch step. One of the user's may take `num_classes`."""
    built = {}
    for step in aug.steps("after_norm", view):
        context = {}
        if not step.target.startswith("torchvision.") and step.takes("num_classes"):
            context["num_classes"] = num_classes
        built[step.key] = _with_enumerations(step).as_comparison(["num_classes"]).build(**context)
    return built


def build_stages(
    aug: AugConfig, section: Section, view: str = MAIN_VIEW, spatial: bool = False, floats: bool = False
) -> Stages:
    """The steps of `train` or `eval`, with any `Compose` among them taken apart."""
    steps = (_with_enumerations(_with_fills(step, spatial, floats)) for step in aug.steps(section, view))
    stages = unpack({step.key: step.build() for step in steps}, spatial, floats)
    for key, step in (stages.on_bytes | stages.before_norm | stages.after_norm).items():
        if section == "eval" and _is_random(step):
            raise UserError(
                f"{key} is random, and evaluation is never augmented. For averaging, see task.tta."
            )
    return stages


def _is_random(step: Any) -> bool:
    if isinstance(step, v2.Compose | transforms.Compose):
        return any(map(_is_random, step.transforms))
    kind = type(step)
    stock_random = kind.__module__.startswith("torchvision.") and kind.__name__.startswith("Random")
    return stock_random or isinstance(step, _RANDOM) or (isinstance(step, Albumentations) and step.is_random)


def norm_of_steps(aug: AugConfig) -> tuple[Normalize | None, bool]:
    """What any `Compose` makes of bytes, and whether that is more than floats from 0 to 1."""
    found = {
        section_key(section, view): stages
        for section in BYTE_SECTIONS
        for view in aug.view_names(section)
        if (stages := build_stages(aug, section, view)).norm
    }
    for (first, one), (second, other) in pairwise(found.items()):
        if not (one.norm and other.norm and one.norm.is_like(other.norm)):
            raise UserError(
                f"{first} and {second} normalise differently, and a model needs the same in both."
            )
    return next(((stages.norm, stages.normalizes) for stages in found.values()), (None, False))


def _with_fills(step: Component, spatial: bool, floats: bool) -> Component:
    """A `fill` is given in bytes. torchvision would also pad a mask with it, where it would be a class."""
    if step.target.startswith("torchvision.") and step.target.endswith(".Compose"):
        return step  # Its steps get theirs when it is taken apart.
    step = copy.deepcopy(step)
    for inner in step.nested():
        if (fill := inner.tree.get("fill")) and inner.target.startswith("torchvision."):
            fill = np.divide(fill, 255).tolist() if floats else fill
            inner.tree["fill"] = {MovingMask: 0, "others": fill} if spatial else fill
    return step


def _with_enumerations(step: Component) -> Component:
    for argument, known in _NAMED.items():
        name = step.arguments.get(argument)
        if step.target.startswith("torchvision.") and isinstance(name, str):
            if name not in known:
                raise UserError(f"{step.key}.{argument}={name} is not valid. {suggest(name, known)}")
            step = step.with_arguments(**{argument: known[name]})
    return step
