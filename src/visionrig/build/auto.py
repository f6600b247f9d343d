"""Deciding each `auto`. Every function here returns the config with some more of them decided.

For the model's input, the user's value comes first, then that of the starting weights, and then the data's.
"""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.build.as_given import given_norm, given_size, sections_with_own_size, sizes_of_dataset
from visionrig.build.preprocessing import keeps_sizes, lacks_resize, output_shape, resize_step, with_resize
from visionrig.config.groups import BYTE_SECTIONS
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.config.stored import read_config
from visionrig.config.tree import USUAL_CROP_FRACTION
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.feed import Feed
from visionrig.data.statistics import measure
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError, some
from visionrig.models.pretrained import ExpectedInput
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.system.processes import usable_cores
from visionrig.training.config import Trainer
from visionrig.training.devices import choose_device, choose_precision

_INPUT_KEYS = ("image_size", "channels", "interpolation", "crop_fraction")
_MOST_WORKERS = 8
_LONG, _MANY = 2, 0.05  # the ratio of an image's sides, and a share of the images


def cores_for_each_rank(request: Request, ranks: Ranks) -> int:
    return max(1, usable_cores() // (request.jobs * _local_ranks(request.config.trainer, ranks)))


def _local_ranks(trainer: Trainer, ranks: Ranks) -> int:
    return ranks.local_world if ranks.world > 1 else trainer.devices


def decide_trainer(request: Request, ranks: Ranks) -> Config:
    trainer = request.config.trainer
    cores = cores_for_each_rank(request, ranks)
    if ranks.world > 1 and trainer.devices not in (1, ranks.world, ranks.local_world):
        raise UserError(f"trainer.devices={trainer.devices}, but torchrun has started {ranks.world} ranks.")
    device = choose_device(request.device or trainer.device, _local_ranks(trainer, ranks))
    limit = os.environ.get("OMP_NUM_THREADS", "")
    trainer = trainer.deciding(
        threads=min(cores, int(limit)) if limit.isdigit() and int(limit) else cores,
        precision=choose_precision(device),
    )
    devices = ranks.world if ranks.world > 1 else trainer.devices
    return request.config.updated(trainer=replace(trainer, device=device, devices=devices))


def decide_epochs(config: Config, data: ImageSet, overridden: Collection[str]) -> Config:
    trainer = config.trainer
    if trainer.epochs != "auto" or trainer.max_steps:
        for key in sorted({"trainer.min_epochs", "trainer.min_steps"}.intersection(overridden)):
            log.warning(f"{key} has no effect: trainer.epochs or trainer.max_steps gives the run's length")
        return config.updated(trainer=trainer.deciding(epochs=None))
    steps = math.ceil(data.counts["train"] / config.loader.batch_size / trainer.accumulate)
    epochs = max(trainer.min_epochs, math.ceil((trainer.min_steps or 0) / steps))
    if epochs > trainer.min_epochs:
        log.info(f"trainer: {epochs:,} epochs, which this small set needs for {trainer.min_steps:,} steps")
    return config.updated(trainer=trainer.deciding(epochs=epochs))


def decide_workers(config: Config, feed: Feed, cores: int) -> Config:
    if config.loader.workers != "auto":
        return config
    # On a CPU, workers would compete with the model for its cores. Threads that run between steps do not.
    on_cpu = config.trainer.device == "cpu"
    needed = any(
        pipeline.is_per_image and not (on_cpu and pipeline.is_threaded) for pipeline in feed.pipelines
    )
    return config.updated(loader=replace(config.loader, workers=min(cores, _MOST_WORKERS) if needed else 0))


def decide_range(config: Config, data: ImageSet) -> Config:
    """It becomes null for pictures, which have none."""
    if config.dataset.value_range not in ("auto", None):
        return config
    found = getattr(data.images, "value_range", None)
    if found:
        pairs = (f"{black:g} to {white:g}" for black, white in found)
        log.info(f"input: values from {some(pairs, 6)} are black to white")
    return config.updated(dataset=replace(config.dataset, value_range=found))


def read_earlier(config: Config) -> Config:
    """That of the run in `init_from`."""
    folder = RunFolder.holding(Path(str(config.init_from)))
    if folder is None:
        raise UserError(
            f"init_from: {config.init_from} lies outside a run's folder, so its preprocessing is not known. "
            f"Name the folder, or give {', '.join(_INPUT_KEYS)} and norm."
        )
    return read_config(folder)


def expected_input(config: Config) -> ExpectedInput | None:
    """What the starting weights expect, if the run does not start from scratch."""
    undecided = "auto" in (*(getattr(config, key) for key in _INPUT_KEYS), *config.norm.undecided.values())
    if config.init_from is not None and undecided:
        earlier = read_earlier(config)
        if len(earlier.norm.nested()) > 1:
            raise UserError(
                f"init_from: the preprocessing of {config.init_from} names code, where numbers should be."
            )
        values = (getattr(earlier, key) for key in _INPUT_KEYS)
        return ExpectedInput("the run in init_from", *values, norm=earlier.norm.arguments)  # type: ignore[misc]
    describe = getattr(config.model.locate(), "preprocessing", None)
    return describe(**config.model.arguments) if describe else None


def decide_input(config: Config, sets: Sequence[ImageSet], weights: ExpectedInput | None) -> Config:
    """Of several sets, the first gives the size, and if any is in colour, all are read in colour."""
    data = sets[0]
    bands = max(own.images.channels for own in sets)
    _check_channels(config, bands)
    if weights and bands not in (1, 3):
        weights = replace(weights, channels=bands)
    crops = config.refers_to("crop_fraction", "aug")
    fallbacks: dict[str, tuple[Any, str]] = {
        "image_size": _choose_size(config, data, weights),
        "channels": (bands, "the data"),
        "interpolation": ("bilinear", "the default"),
        "crop_fraction": (USUAL_CROP_FRACTION if crops else None, "the default"),
    }
    decided, sources_of = {}, {}
    for key, (value, source) in fallbacks.items():
        if getattr(config, key) != "auto":
            value, source = getattr(config, key), "the config"
        elif weights and getattr(weights, key) is not None:
            value, source = getattr(weights, key), weights.source
            if key == "crop_fraction" and _would_crop_too_much(config, data):
                value = None
        decided[key], sources_of[key] = value, source
    if config.image_size == "auto" and (size := given_size(config, decided, data)):
        decided["image_size"] = _as_sides(size)
        sources_of["image_size"] = "your own code"
    sources = defaultdict(list)
    for key, value in decided.items():
        if value is not None:
            sources[sources_of[key]].append(f"{key}={value}")
    log.info("input: " + "; ".join(f"{', '.join(keys)} from {source}" for source, keys in sources.items()))
    return config.updated(**decided)


def _check_channels(config: Config, bands: int) -> None:
    if bands not in (1, 3) and config.channels not in ("auto", bands):
        raise UserError(
            f"channels={config.channels}, and the images have {bands} bands. Choose with dataset.bands."
        )
    if bands in (1, 3) and config.channels not in ("auto", 1, 3):
        raise UserError(f"channels={config.channels}, and the images are grey or RGB. Set 1 or 3.")


def _as_sides(size: Sequence[int]) -> int | list[int]:
    height, width = size
    return height if height == width else [height, width]


def _choose_size(config: Config, data: ImageSet, weights: ExpectedInput | None) -> tuple[Any, str]:
    """A model that chooses its own size does so under any `aug`, so that a sweep compares like with like."""
    is_open = config.image_size == "auto" and not (weights and weights.image_size)
    choose = getattr(config.model.locate(), "choose_size", None) if is_open else None
    if config.aug_size and not choose:
        return config.aug_size, "aug.size"
    size, reason = choose(data) if choose else (data.natural_size, "the data")
    return _as_sides(size), reason


def _would_crop_too_much(config: Config, data: ImageSet) -> bool:
    """Whether the crop that pretrained weights are used to would lose targets, or much of long images."""
    if config.init_from is not None:
        return False
    if data.kind.spatial:
        return True
    if not config.trainer.trains or config.refers_to("crop_fraction", "aug"):
        return False
    sizes = data.images.sizes[data.rows("train")]
    if np.mean(sizes.max(1) > _LONG * sizes.min(1)) < _MANY:
        return False
    log.info("input: some images are long, so they are resized whole, and not cropped")
    return True


def fit_to_size(config: Config, data: ImageSet) -> Config:
    """Put a resize in front of any section that would not bring the images to `image_size` itself."""
    size = np.resize(config.image_size, 2).tolist()
    own_sizes = sizes_of_dataset(config, data)
    if tuple(size) in (data.size, own_sizes and own_sizes[0]) or keeps_sizes(config.aug):
        return config
    whole = sections_with_own_size(config)
    lacking = [name for name in BYTE_SECTIONS if name not in whole and lacks_resize(config.aug, name)]
    if not lacking or (whole and data.kind.spatial):
        return config
    with suppress(UserError):  # The eval steps may be unable to take the set's images as they are.
        if "eval" in lacking and list(output_shape(config, data, "eval")[1:]) == size:
            return config
    fit = {"fit": resize_step(size)}
    if config.crop_fraction is not None:
        fit = {
            "fit": resize_step("${visionrig.uncropped:${image_size},${crop_fraction}}"),
            "fit_crop": {"_target_": "torchvision.transforms.v2.CenterCrop", "size": size},
        }
    found = "{} × {}".format(*data.size) if data.size else "mixed sizes"
    log.info(f"aug: images of {found} are brought to image_size, {size[0]} × {size[1]}")
    return with_resize(config, fit, lacking)


def decide_norm(config: Config, data: ImageSet, weights: ExpectedInput | None, channels: int) -> Config:
    """`channels` are those that reach the normalisation, which a step may have changed."""
    norm = config.norm
    decided: dict[str, Any] = {}
    source = "the config"
    all_auto = set(norm.undecided.values()) == {"auto"}
    if own := given_norm(config, data):
        decided = {"mean": list(own.mean), "std": list(own.std)}
        if own.scale != 1:
            decided["scale"] = own.scale
        source = "your own code"
    # The weights' statistics of red, green and blue say nothing of other bands.
    elif all_auto and weights and (channels in (1, 3) or np.size(weights.norm.get("mean", 0)) == channels):
        for key, value in weights.norm.items():
            if key in norm.undecided or key not in norm.arguments:
                decided[key] = [float(np.mean(value))] if np.size(value) > channels else value
        source = weights.source
    elif norm.undecided:
        for key, values in zip(("mean", "std"), measure(data, channels, sample=all_auto), strict=True):
            if key in norm.undecided:
                # A channel that never varies has nothing to scale, so its std is 1.
                values = [value * norm.arguments.get("scale", 1) or float(key == "std") for value in values]
                decided[key] = values[::-1] if norm.arguments.get("bgr") else values
        source = "the training images"
    norm = norm.with_arguments(**decided)
    log.info(f"norm: mean {norm.tree.get('mean')}, std {norm.tree.get('std')} from {source}")
    return config.updated(norm=norm)
