"""Which steps have a batched form: known by their exact class, and by their arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode, v2

from visionrig.augment import color, framing, geometry, mix, policies, resize
from visionrig.randomness import Draws

Operation = Callable[[Any, Tensor, Draws], Tensor]

# These work on normalised floats as they do on bytes.
_ANY_VALUES: dict[type, Operation] = {
    v2.CenterCrop: geometry.center_crop,
    v2.RandomErasing: mix.random_erasing,
    v2.RandomHorizontalFlip: geometry.random_flip,
    v2.RandomVerticalFlip: geometry.random_flip,
    geometry.AlternatingFlip: geometry.random_flip,
    mix.Cutout: mix.cutout,
    mix.RandomPatch: mix.random_patch,
}
_BYTES: dict[type, Operation] = {
    framing.Band: framing.band,
    v2.AutoAugment: policies.apply_policy,
    v2.ColorJitter: color.color_jitter,
    v2.Grayscale: color.grayscale,
    v2.Pad: geometry.fixed_pad,
    v2.RandAugment: policies.apply_policy,
    v2.RandomAffine: resize.random_affine,
    v2.RandomCrop: geometry.random_crop,
    v2.RandomGrayscale: color.random_grayscale,
    v2.RandomResizedCrop: resize.random_resized_crop,
    v2.RandomRotation: resize.random_rotation,
    v2.Resize: resize.fixed_resize,
    v2.TrivialAugmentWide: policies.apply_policy,
}
_GEOMETRIC = v2.Resize.__module__, v2.RandAugment.__module__, framing.__name__  # the modules of such steps


def batched_form(step: object, *, normalized: bool = False) -> Operation | None:
    operation = (_ANY_VALUES if normalized else _ANY_VALUES | _BYTES).get(type(step))
    return operation if operation and _has_supported_arguments(step) else None


def _has_supported_arguments(step: Any) -> bool:
    if hasattr(step, "interpolation"):
        mode = step.interpolation
        name = mode.value if isinstance(mode, InterpolationMode) else mode
        # A nearest resize in torch picks other pixels than Pillow's does, so it is left to Pillow.
        if name not in ("bilinear", "bicubic" if rescales(step) else "nearest"):
            return False
    return not (
        isinstance(getattr(step, "fill", None), dict)
        or getattr(step, "expand", False)
        or getattr(step, "center", None) is not None
        or np.min(getattr(step, "padding", None) or 0) < 0
    )


def rescales(step: object) -> bool:
    return isinstance(step, v2.Resize | v2.RandomResizedCrop | framing.Letterbox)


def takes_any_size(step: object) -> bool:
    """Whether the step is there so that images can keep their own scale, whatever their size."""
    return isinstance(step, framing.PadToMultiple) or getattr(step, "pad_if_needed", False)


def moves_pixels(step: object) -> bool:
    """Whether it is, or holds, one of the geometric steps that are known by their exact class."""
    return type(step).__module__ in _GEOMETRIC or any(map(moves_pixels, getattr(step, "transforms", ())))


def may_move_pixels(step: object) -> bool:
    """As `moves_pixels`, but also for subclasses, torchvision's older transforms and any container."""
    for kind in type(step).__mro__:
        newer = getattr(v2, kind.__name__, kind) if kind.__module__.startswith("torchvision.") else kind
        if newer.__module__ in _GEOMETRIC:
            return True
    inner = step if isinstance(step, nn.Sequential) else getattr(step, "transforms", ())
    return any(map(may_move_pixels, inner))


def fixes_size(step: object) -> bool:
    """Whether images of any size leave this step with one size."""
    if isinstance(step, v2.Resize):
        return len(step.size or ()) == 2
    return isinstance(step, v2.RandomResizedCrop | v2.RandomCrop | v2.CenterCrop)


def is_fixed(step: object) -> bool:
    """Whether the step is known to draw nothing."""
    ours = framing.DetrResize, framing.Letterbox, framing.PadToMultiple
    return type(step) in (v2.CenterCrop, v2.Pad, v2.Resize, *ours)


def is_quick(step: object) -> bool:
    """Whether the step only copies pixels, and leaves its input as it is."""
    flips = v2.RandomHorizontalFlip, v2.RandomVerticalFlip
    return type(step) in (v2.CenterCrop, v2.Pad, v2.RandomCrop, *flips)


def needs_colours(step: object) -> bool:
    """Whether it is one of torchvision's steps that take only grey or RGB."""
    is_own = type(step).__module__ in (v2.ColorJitter.__module__, v2.RandAugment.__module__)
    return is_own or isinstance(step, v2.JPEG) or any(map(needs_colours, getattr(step, "transforms", ())))
