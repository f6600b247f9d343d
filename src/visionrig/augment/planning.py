"""The planner's rules: which steps are refused where they stand, and which run on batches."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from torchvision.transforms import v2

from visionrig.augment.geometry import AlternatingFlip
from visionrig.augment.mix import mixes_images
from visionrig.augment.mosaic import Mosaic
from visionrig.augment.operations import batched_form, fixes_size, is_fixed, may_move_pixels, needs_colours
from visionrig.errors import UserError

# By config key, such as `aug.train.crop`. Draws follow the key, so removing a step disturbs no other.
Steps = Mapping[str, Any]


def count_per_image(steps: Steps, in_memory: bool) -> tuple[int, str]:
    """How many of the first steps must take one image at a time, and why. The others are batched."""
    count, reason = 0, ""
    if not in_memory:
        count = next((number for number, step in enumerate(steps.values(), 1) if fixes_size(step)), 0)
        reason = "photos are read one by one"
    for number, (key, step) in enumerate(steps.items(), 1):
        if number > count and batched_form(step) is None:
            count = number
            reason = f"{key} ({type(step).__name__}) has no batched form as it is set"
    return count, reason


def count_fixed(steps: Steps) -> int:
    """How many of the first steps draw nothing."""
    return len(list(takewhile(is_fixed, steps.values())))


def check_steps(steps: Steps, spatial: bool, bands: int) -> None:
    """These are the steps that come before the conversion to floats."""
    for position, (key, step) in enumerate(steps.items()):
        if mixes_images(step):
            raise UserError(f"{key} mixes the images of a batch, so it belongs under aug.after_norm.")
        if bands not in (0, 1, 3) and needs_colours(step):
            raise UserError(f"{key} works on grey or RGB, and these images have {bands} bands. Leave it out.")
        if bands and str(getattr(step, "interpolation", "")).lower().endswith(("hamming", "box")):
            raise UserError(
                f"{key} cannot resize deep images or bands in this way. Set interpolation=bicubic."
            )
        if isinstance(step, Mosaic) and not spatial:
            raise UserError(f"{key} is for masks, objects and points. For labels, there is aug=cutmix.")
        if isinstance(step, Mosaic) and position > count_fixed(steps):
            raise UserError(f"{key} must be the first step that draws at random, as in 'aug=[mosaic,flip]'.")
        if not callable(step):
            raise UserError(f"{key} builds a {type(step).__name__}, which cannot be called on an image.")
        if spatial and not isinstance(step, v2.Transform):
            raise UserError(f"{key} must be a torchvision.transforms.v2.Transform, to move the targets too.")


def check_targets_stay_valid(on_floats: Steps) -> None:
    """A step on floats gets the images without their masks, boxes or points."""
    for key, step in on_floats.items():
        if may_move_pixels(step) or mixes_images(step):
            raise UserError(
                f"{key} would move or mix the images after their masks, boxes or points are made."
            )


def check_per_image(steps: Steps, reason: str) -> None:
    for key, step in steps.items():
        if isinstance(step, AlternatingFlip):
            raise UserError(f"{key} works only on the batched path, which it is not on because {reason}.")
