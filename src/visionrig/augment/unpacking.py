"""A script's `Compose`, taken apart into steps on bytes, the normalisation, and steps on floats."""

import copy
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionrig.augment.albumentations import Albumentations, is_albumentations, split_off_conversion
from visionrig.augment.moving import MovingMask
from visionrig.augment.normalize import Normalize
from visionrig.augment.operations import batched_form, moves_pixels
from visionrig.errors import UserError
from visionrig.private_apis import with_fill

_CONTAINERS = v1.Compose, v2.Compose, nn.Sequential
_POLICIES = v2.AugMix, v2.AutoAugment, v2.RandAugment, v2.TrivialAugmentWide
_ORDINARY = v2.SanitizeBoundingBoxes, v2.ClampBoundingBoxes  # They do not look at the pixels' values.


@dataclass
class Stages:
    """Each dict has its steps by key."""

    on_bytes: dict[str, Any] = field(default_factory=dict)
    before_norm: dict[str, Any] = field(default_factory=dict)  # on floats from 0 to 1
    after_norm: dict[str, Any] = field(default_factory=dict)
    norm: Normalize | None = None  # what the steps make of bytes, if they end in floats
    normalizes: bool = False  # whether that is more than a conversion
    has_own_size: bool = False  # whether they are all that a script does to its images


@dataclass(frozen=True)
class OnTensor:
    """A user's step that its script gives a tensor of bytes."""

    step: Any

    def __call__(self, image: Any) -> Any:
        return self.step(image if isinstance(image, torch.Tensor) else v2.functional.to_image(image))


def unpack(steps: Mapping[str, Any], spatial: bool = False, floats: bool = False) -> Stages:
    """A step that is no `Compose` stays as it is. With `floats`, the images are rasters."""
    stages = Stages()
    for key, step in steps.items():
        if is_albumentations(step):
            _add_albumentations(stages, key, step)
        elif _is_scripts(key, step):
            _add_compose(stages, key, step, spatial, floats)
        elif type(step) is v2.Compose:
            stages.on_bytes[key] = _with_fill_in(step, None, spatial, floats)
        else:
            stages.on_bytes[key] = step
    return stages


def _is_scripts(key: str, step: Any) -> bool:
    """Whether it is a whole section, or makes floats. Any other `Compose` is one step, with one draw."""
    is_compose = type(step) in _CONTAINERS or _is_preset(step)
    return is_compose and (key.endswith(".compose") or any(map(_scale_of_conversion, _flatten(step))))


def _is_preset(step: Any) -> bool:
    """Whether it is the `transforms()` of a torchvision classifier's weights."""
    return type(step).__module__.startswith("torchvision.") and type(step).__name__ == "ImageClassification"


def _add_albumentations(stages: Stages, key: str, compose: Any) -> None:
    steps, norm = split_off_conversion(key, compose)
    step = Albumentations(steps, compose)
    if steps:
        stages.on_bytes[key] = step
    stages.has_own_size |= bool(norm) or step.sets_size
    if norm:
        _set_norm(stages, key, norm)


def norm_of(step: Any) -> Normalize | None:
    """What one of torchvision's `Normalize` steps, or any of albumentations', does to pixels."""
    if isinstance(step, v1.Normalize | v2.Normalize):
        return _as_norm(step, 1)
    with suppress(UserError):
        return split_off_conversion("", step)[1] if is_albumentations(step) else None
    return None


def _as_norm(step: Any, scale: float) -> Normalize:
    return Normalize(np.ravel(step.mean).tolist(), np.ravel(step.std).tolist(), scale)


def _is_stock(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.") and "Lambda" not in type(step).__name__


def _set_norm(stages: Stages, key: str, norm: Normalize) -> None:
    if stages.normalizes:
        raise UserError(f"{key} normalises images that an earlier step has normalised already.")
    stages.norm = norm
    stages.normalizes = (norm.mean, norm.std, norm.scale) != ((0,), (1,), 1)


def _add_compose(stages: Stages, key: str, compose: Any, spatial: bool, floats: bool) -> None:
    now: Normalize | None = None  # what the script has made of the bytes so far
    is_tensor = is_normalized = False
    for own_key, step in _name_steps(key, compose):
        has_float_steps = bool(stages.before_norm or stages.after_norm)
        if scale := _scale_of_conversion(step):
            now = now or Normalize(0, 1, scale)
        elif isinstance(step, v2.ToImage | v2.PILToTensor | v2.ToPureTensor | v2.ToDtype | v2.Identity):
            is_tensor |= not isinstance(step, v2.Identity)
        elif isinstance(step, v2.ToPILImage) and not stages.before_norm and not is_normalized:
            now, is_tensor = None, False
        elif isinstance(step, v1.Normalize | v2.Normalize) and not is_normalized:
            now = _as_norm(step, now.scale if now else 1)
            is_normalized = True
        elif now is None or (not has_float_steps and _suits_bytes(step, is_normalized)):
            step = _with_fill_in(step, now, spatial, floats)
            needs_tensor = is_tensor and not spatial and not _is_stock(step)
            stages.on_bytes[own_key] = OnTensor(step) if needs_tensor else step
        elif now.scale != 1 and not is_normalized:
            raise UserError(f"{own_key} gets floats from 0 to 255. Move it in front of the conversion.")
        else:
            (stages.after_norm if is_normalized else stages.before_norm)[own_key] = step
    if now:
        _set_norm(stages, key, now)
        stages.has_own_size = True


def _name_steps(key: str, compose: Any) -> Iterator[tuple[str, Any]]:
    """Each step is named for its class, so that taking one out leaves the others' draws as they are."""
    counts: Counter[str] = Counter()
    for step in _flatten(compose):
        name = type(step).__name__
        counts[name] += 1
        yield f"{key}.{name}{counts[name] if counts[name] > 1 else ''}", step


def _flatten(step: Any) -> list[Any]:
    if type(step) in _CONTAINERS:
        return [inner for outer in getattr(step, "transforms", step) for inner in _flatten(outer)]
    if _is_preset(step):
        resizing = [v2.Resize(step.resize_size, step.interpolation), v2.CenterCrop(step.crop_size[0])]
        return [*resizing, v1.ToTensor(), v1.Normalize(step.mean, step.std)]
    return [as_v2(step)]


def as_v2(step: Any) -> Any:
    """One of torchvision's older transforms as the newer one of its name. Any other step stays as it is."""
    name = type(step).__name__
    is_older = type(step) is getattr(v1, name, None)
    if not (is_older and hasattr(v2, name)) or name in ("Lambda", "Normalize", "ToTensor"):
        return step
    names = inspect.signature(type(step)).parameters if "__init__" in vars(type(step)) else ()
    arguments = {own: getattr(step, own) for own in names if getattr(step, own, None) is not None}
    if hasattr(step, "transforms"):
        arguments["transforms"] = list(map(as_v2, step.transforms))
    return getattr(v2, name)(**arguments)


def _scale_of_conversion(step: Any) -> float | None:
    """What white becomes, if the step turns bytes into floats."""
    if isinstance(step, v1.ToTensor | v2.ToTensor):
        return 1
    if not isinstance(step, v2.ToDtype | v2.ConvertImageDtype):
        return None
    dtype = step.dtype
    if isinstance(dtype, dict):
        dtype = dtype.get(tv_tensors.Image, dtype.get("others"))
    if not (dtype and dtype.is_floating_point):
        return None
    return 1 if getattr(step, "scale", True) else 255


def _suits_bytes(step: Any, is_normalized: bool) -> bool:
    """Whether the step does the same to bytes as to the floats that its script gives it, but for rounding."""
    if isinstance(step, _ORDINARY) or (moves_pixels(step) and not isinstance(step, _POLICIES)):
        return not hasattr(step, "transforms")
    changes_colours = isinstance(step, v2.ColorJitter | v2.Grayscale | v2.RandomGrayscale)
    return changes_colours and not is_normalized and bool(batched_form(step))


def _with_fill_in(step: Any, now: Normalize | None, spatial: bool, floats: bool) -> Any:
    """The step with the fill that it needs where it now stands. A mask is padded with ignored pixels."""
    if not (isinstance(step, v2.Transform) and _is_stock(step)):
        return step
    if hasattr(step, "transforms"):
        step = copy.copy(step)
        step.transforms = [_with_fill_in(inner, now, spatial, floats) for inner in step.transforms]
    if not hasattr(step, "fill"):
        return step
    fill = step.fill
    if isinstance(fill, dict):
        fill = fill.get(tv_tensors.Image, fill.get(Image.Image, fill.get("others")))
    if now:
        in_bytes = (np.multiply(fill or 0, now.std) + now.mean) * 255 / now.scale
        fill = np.rint(in_bytes).clip(0, 255).astype(int).tolist()
    if not (np.any(fill) or step.fill):
        return step
    fill = np.divide(fill or 0, 255).tolist() if floats else fill or 0
    return with_fill(step, {MovingMask: 0, "others": fill} if spatial else fill)
