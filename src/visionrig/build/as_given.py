"""What a user's own dataset or `Compose` has decided about the model's input, and so is left as it is."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from visionrig.augment.normalize import Normalize
from visionrig.augment.placement import Size
from visionrig.build.preprocessing import output_shape
from visionrig.build.steps import build_stages, norm_of_steps
from visionrig.config.groups import BYTE_SECTIONS, Section
from visionrig.config.schema import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.stores.rasters import RasterImages, to_unit
from visionrig.errors import UserError

_LOOKED_AT = 16  # images
_ON_LEVELS = 0.9  # the share of their values


def _feeds_own_model(config: Config, data: ImageSet) -> bool:
    return data.are_tensors and not config.model.is_ours


def sizes_of_dataset(config: Config, data: ImageSet) -> tuple[Size, Size] | None:
    """In training and in scoring, if the dataset has prepared its images for a model."""
    if not (data.is_normalized or data.is_random or _feeds_own_model(config, data)):
        return None
    train = data.common_size(data.rows("train"))
    scored = data.common_size(data.scored_rows) if len(data.scored_rows) else train
    return (train, scored) if train and scored else None


def sections_with_own_size(config: Config) -> list[Section]:
    return [section for section in BYTE_SECTIONS if build_stages(config.aug, section).has_own_size]


def given_size(config: Config, decided: dict[str, Any], data: ImageSet) -> Size | None:
    """`decided` has the values that the input's settings would have otherwise."""
    if config.refers_to("image_size", "aug") and not sizes_of_dataset(config, data):
        return None
    config = config.updated(**decided)
    if sections := sections_with_own_size(config):
        return output_shape(config, data, "eval" if "eval" in sections else "train")[1:]
    sizes = sizes_of_dataset(config, data)
    return sizes and sizes[0]


def with_stated_norm(config: Config, data: ImageSet) -> ImageSet:
    """If a dataset normalises by code that cannot be read, `norm` may say how."""
    images = data.images
    if not isinstance(images, RasterImages) or not images.is_normalized:
        return data
    if images.value_range or config.norm.undecided:
        return data
    return replace(data, images=replace(images, value_range=config.norm.build().ends(images.channels)))


def given_norm(config: Config, data: ImageSet) -> Normalize | None:
    """That of a `Compose` or of a dataset, if `norm` is left to them. It may not contradict them."""
    is_open = config.norm.undecided == {"mean": "auto", "std": "auto"}
    own, normalizes = norm_of_steps(config.aug)
    whose = "The Compose in aug"
    if isinstance(data.images, RasterImages) and data.is_normalized:
        if normalizes:
            raise UserError(
                "The dataset's images are normalised already, and the Compose in aug would do it again."
            )
        black, white = np.reshape(data.images.value_range, (-1, 2)).T
        span = white - black
        own = Normalize(((0 - black) / span).round(9).tolist(), (1 / span).round(9).tolist())
        normalizes = True
        whose = "The dataset"
    elif own is None and _feeds_own_model(config, data) and not data.has_rasters:
        own = Normalize(0, 1)
    if own and normalizes and not is_open and (config.norm.undecided or not own.is_like(config.norm.build())):
        raise UserError(
            f"{whose} normalises by mean {list(own.mean)} and std {list(own.std)}, and norm says otherwise. "
            "Use norm=auto."
        )
    return own if is_open else None


def how_normalized(data: ImageSet) -> Literal["known", "unknown"] | None:
    """A range that was measured is the true black and white if it gives back whole bytes."""
    images = data.images
    if not isinstance(images, RasterImages) or not images.is_normalized:
        return None
    if images.has_known_norm:
        return "known"
    rows = np.linspace(0, len(images.sizes) - 1, _LOOKED_AT).astype(int).tolist()
    units = (to_unit(images.values(row), images.value_range, clips=False).ravel() for row in rows)
    levels = np.unique(np.concatenate(list(units))) * 255
    return "known" if np.mean(np.abs(levels - levels.round()) < 0.02) > _ON_LEVELS else "unknown"
