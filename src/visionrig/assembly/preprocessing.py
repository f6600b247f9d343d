"""Deciding size, channels, interpolation, crop fraction and statistics: the user, the weights, the data."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.assembly.pipelines import output_shape
from visionrig.assembly.steps import build_steps, views_of
from visionrig.augment import Normalize
from visionrig.augment.operations import rescales, takes_any_size
from visionrig.augment.pipeline import Steps, plan
from visionrig.config import targets
from visionrig.config.tree import USUAL_CROP_FRACTION, Config, interpolated, literal, targeted
from visionrig.console import log
from visionrig.data.imageset import ImageSet
from visionrig.data.statistics import measure
from visionrig.errors import UserError
from visionrig.models.pretrained import Preprocessing
from visionrig.runs.folder import RunFolder

_V2 = "torchvision.transforms.v2"


def weights_preprocessing(draft: Config) -> Preprocessing | None:
    """What the starting weights expect, if the run does not start from scratch."""
    keys = ("image_size", "channels", "interpolation", "crop_fraction")
    undecided = "auto" in (*(draft[key] for key in keys), *draft["norm"].values())
    if draft["init_from"] is not None and undecided:
        path = Path(interpolated(draft, "init_from"))
        earlier = literal(RunFolder.open(path.parents[1] if path.is_file() else path).config())
        size, channels, interpolation, fraction = (earlier[key] for key in keys)
        norm = targets.arguments(earlier["norm"])
        if any(targeted([size, channels, interpolation, fraction, norm])):
            raise UserError(f"init_from: the preprocessing of {path} names code, where numbers should be.")
        return Preprocessing("the run in init_from", size, channels, interpolation, fraction, norm)
    model = interpolated(draft, "model")
    describe = getattr(targets.locate(model, "model"), "preprocessing", None)
    return describe(**targets.arguments(model)) if describe else None


def decide_input(draft: Config, sets: Sequence[ImageSet], weights: Preprocessing | None) -> None:
    """Of several sets, the first gives the size, and any in colour makes all so."""
    height, width = sets[0].natural_size
    own_size = draft["aug"].get("size")
    fallbacks: dict[str, tuple[Any, str]] = {
        "image_size": (own_size, "aug.size")
        if own_size
        else (height if height == width else [height, width], "the data"),
        "channels": (max(data.images.channels for data in sets), "the data"),
        "interpolation": ("bilinear", "the default"),
        "crop_fraction": (
            USUAL_CROP_FRACTION if "${crop_fraction}" in str(draft["aug"]) else None,
            "the default",
        ),
    }
    sources: dict[str, list[str]] = {}
    for key, (value, source) in fallbacks.items():
        if draft[key] != "auto":
            value, source = draft[key], "the config"
        elif weights and getattr(weights, key) is not None:
            value, source = getattr(weights, key), weights.source
        draft[key] = value
        if value is not None:
            sources.setdefault(source, []).append(f"{key}={value}")
    log.info(
        "input: " + "; ".join(f"{', '.join(values)} from {source}" for source, values in sources.items())
    )


def fit_to_size(draft: Config, data: ImageSet) -> None:
    """Put a resize in front of any section that would not bring the images to `image_size` itself."""
    size = tuple(np.resize(interpolated(draft, "image_size"), 2).tolist())
    if data.size == size:
        return
    aug = interpolated(draft, "aug")
    steps = {section: build_steps(aug, section) for section in ("train", "eval")}
    if any(map(takes_any_size, steps["train"].values())):
        return
    lacking = [section for section in steps if not any(map(rescales, steps[section].values()))]
    if not lacking or ("eval" in lacking and _gives_size(steps["eval"], data, draft["channels"], size)):
        return
    resize = {"_target_": f"{_V2}.Resize", "interpolation": "${interpolation}"}
    fit: Config = {"fit": {**resize, "size": list(size)}}
    if draft["crop_fraction"] is not None:
        fit["fit"]["size"] = "${visionrig.uncropped:${image_size},${crop_fraction}}"
        fit["fit_crop"] = {"_target_": f"{_V2}.CenterCrop", "size": list(size)}
    for view, node in views_of(draft["aug"]).items():
        for section in lacking:
            if not view or (
                section in node and not any(map(rescales, build_steps(aug, section, view).values()))
            ):
                node[section] = {**copy.deepcopy(fit), **(node.get(section) or {})}
    found = "{} × {}".format(*data.size) if data.size else "mixed sizes"
    log.info(f"aug: images of {found} are brought to image_size, {size[0]} × {size[1]}")


def _gives_size(steps: Steps, data: ImageSet, channels: int, size: tuple[int, ...]) -> bool:
    try:
        return (
            output_shape(
                plan(steps, Normalize(0, 1), in_memory=data.in_memory, annotated=data.targets is not None),
                data,
                channels,
            )[1:]
            == size
        )
    except UserError:
        return False


def decide_norm(draft: Config, data: ImageSet, weights: Preprocessing | None, channels: int) -> None:
    """`channels` are those that reach the normalisation, which a step may have changed."""
    norm, source = draft["norm"], "the config"
    undecided = [key for key in ("mean", "std") if norm.get(key) in ("auto", "measured")]
    if undecided and weights and all(norm[key] == "auto" for key in undecided):
        for key, value in weights.norm.items():
            if key in undecided or key not in norm:
                norm[key] = [float(np.mean(value))] if np.size(value) > channels else value
        source = weights.source
    elif undecided:
        sampled = all(norm[key] == "auto" for key in undecided)
        for key, values in zip(("mean", "std"), measure(data, channels, sample=sampled), strict=True):
            if key in undecided:
                # A channel that never varies has nothing to scale.
                values = [value * norm.get("scale", 1) or float(key == "std") for value in values]
                norm[key] = values[::-1] if norm.get("bgr") else values
        source = "the training images"
    log.info(f"norm: mean {norm.get('mean')}, std {norm.get('std')} from {source}")
