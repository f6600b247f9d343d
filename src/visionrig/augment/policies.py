"""RandAugment, TrivialAugment and AutoAugment: images are grouped by the operation that they drew."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment import color
from visionrig.augment.resize import inverse_affine, warp
from visionrig.augment.tensors import from_planes, on_device, per_image, to_planes, where
from visionrig.private_apis import augmentation_space, auto_augment_policies
from visionrig.randomness import Draws

Policy: TypeAlias = v2.RandAugment | v2.TrivialAugmentWide | v2.AutoAugment
Round = tuple[np.ndarray, np.ndarray]  # each image's operation, by torchvision's name, and signed magnitude

_BLENDS = {
    "Brightness": color.brightness,
    "Color": color.saturation,
    "Contrast": color.contrast,
    "Sharpness": color.sharpness,
}


def apply_policy(step: Policy, images: Tensor, draws: Draws) -> Tensor:
    for names, magnitudes in draw_rounds(step, images.shape[1], images.shape[2], draws):
        for name in sorted(set(names.tolist()) - {"Identity"}):
            images = where(names == name, images, partial(operate, step, name), magnitudes)
    return images


def draw_rounds(step: Policy, height: int, width: int, draws: Draws) -> list[Round]:
    space = augmentation_space(step)
    names = np.array(list(space))
    signed = np.array([signed for _, signed in space.values()])
    bins = getattr(step, "num_magnitude_bins", 10)
    scales = (scale(bins, height, width) for scale, _ in space.values())
    table = np.array([np.zeros(bins) if scale is None else scale.numpy() for scale in scales])

    def draw(turn: Draws, operation: np.ndarray, level: Any, chance: Any = 1) -> Round:
        sign = np.where(signed[operation] & turn.chance("sign", 0.5), -1, 1)
        chosen = np.where(turn.chance("applied", chance), names[operation], "Identity")
        return chosen, table[operation, level] * sign

    if isinstance(step, v2.RandAugment):
        turns = [draws.at(number) for number in range(step.num_ops)]
        return [draw(turn, turn.integers("operation", len(names)), step.magnitude) for turn in turns]
    if isinstance(step, v2.TrivialAugmentWide):
        return [draw(draws, draws.integers("operation", len(names)), draws.integers("level", bins))]
    index = list(space).index
    policies = auto_augment_policies(step)
    numbered = np.array([[(index(name), level or 0, p) for name, p, level in policy] for policy in policies])
    picked = numbered[draws.integers("policy", len(policies))].transpose(1, 2, 0)
    return [
        draw(draws.at(number), operation.astype(int), level.astype(int), chance)
        for number, (operation, level, chance) in enumerate(picked)
    ]


def operate(step: Policy, name: str, images: Tensor, magnitude: np.ndarray) -> Tensor:
    if name in _BLENDS:
        return color.adjust(images, _BLENDS[name], 1 + magnitude)
    match name:
        case "Invert":
            return images.bitwise_not_()
        case "Posterize":
            kept = (256 - 2 ** (8 - magnitude.astype(int))).astype(np.uint8)
            return images.bitwise_and_(on_device(kept, images).view(-1, 1, 1, 1))
        case "Solarize":
            thresholds = np.ceil((255 * magnitude).astype(np.float32)) - 1
            bright = images.float().sub_(per_image(thresholds, images)).clamp_(0, 1)
            return images.bitwise_xor_(bright.mul_(255).to(torch.uint8))
        case "AutoContrast":
            return from_planes(_autocontrast(to_planes(images)))
        case "Equalize":
            return from_planes(_equalize(to_planes(images)))
    return warp(step, images, _matrices(name, magnitude, images.shape[1], images.shape[2]))


def _matrices(name: str, magnitude: np.ndarray, height: int, width: int) -> np.ndarray:
    slant = np.degrees(np.arctan(magnitude))
    corner = -width / 2, -height / 2
    arguments: dict[str, dict] = {
        "ShearX": {"shear": (slant, 0), "center": corner},
        "ShearY": {"shear": (0, slant), "center": corner},
        "TranslateX": {"translate": (np.trunc(magnitude), 0)},
        "TranslateY": {"translate": (0, np.trunc(magnitude))},
        "Rotate": {"angle": -magnitude},
    }
    return inverse_affine(**arguments[name])


def _autocontrast(planes: Tensor) -> Tensor:
    low, high = planes.amin((2, 3), keepdim=True), planes.amax((2, 3), keepdim=True)
    flat = low == high
    scale = ((high - low) * (1 / 255)).masked_fill_(flat, 1)
    return planes.sub_(low.masked_fill_(flat, 0)).div_(scale).clamp_(0, 255)


def _equalize(planes: Tensor) -> Tensor:
    """Pillow's histogram equalisation, through a look-up table for each plane."""
    values = planes.flatten(2).long()
    ones = values.new_ones(1, dtype=torch.int32).expand_as(values)
    counts = ones.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, ones)
    brightest = counts.gather(2, planes.amax((2, 3)).long()[..., None])
    step = ((values.shape[2] - brightest) // 255).float()
    below = counts.cumsum(2, dtype=torch.int32).sub_(counts).float()
    table = below.add_((step / 2).floor_()).div_(step.clamp(min=1)).floor_().clamp_(max=255)
    table = torch.where(step > 0, table, torch.arange(256.0, device=planes.device))
    return table.gather(2, values).view_as(planes)
