"""Hugging Face's transformers: a model's architecture, its weights and its preprocessing."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from visionrig.errors import require_extra, some
from visionrig.models.pretrained import ExpectedInput, building
from visionrig.system.console import log

DEFAULT_NAME = "facebook/detr-resnet-50"
_WARPED_FROM = 384  # ConvNeXt's processor does not crop from this size on.


@contextmanager
def library(name: str, fetches: bool = True) -> Iterator[Any]:
    require_extra("transformers", "transformers", "model=transformers")
    import transformers

    with building(name, fetches):
        yield transformers


def read_architecture(name: str = DEFAULT_NAME, **_: Any) -> dict[str, Any]:
    """The run keeps this among its facts, so that it opens without the Hub."""
    with library(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(config.to_json_string(use_diff=False))
    return {
        "architecture": {
            key: settings[key] for key in settings if key not in ("transformers_version", "_name_or_path")
        }
    }


def load_pretrained(net: nn.Module, kind: Any, name: str, new: Collection[str] = ()) -> None:
    """All weights but the `new` ones. A model that is loaded as a whole would train other parameters."""
    with library(name) as transformers:
        level = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # Its own report would list harmless keys at length.
        try:
            stored, report = kind.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
        finally:
            transformers.logging.set_verbosity(level)
    if missing := sorted(set(report["missing_keys"]) - set(new)):
        log.warning(f"{name} has no weights for {some(missing, 3)}, which start at random.")
    own = net.state_dict()
    net.load_state_dict(stored.state_dict() | {key: own[key] for key in new})


def read_preprocessing(name: str = DEFAULT_NAME, **_: Any) -> ExpectedInput:
    with library(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    size, fraction = _size_and_crop(processor)
    interpolation = Image.Resampling(processor.resample).name.lower()
    return ExpectedInput(f"the weights of {name}", size, 3, interpolation, fraction, _measure_norm(processor))


def _size_and_crop(processor: Any) -> tuple[int | list[int], float | None]:
    """A pair of sides has both resized, and a single one the shorter."""
    side = processor.size.get("shortest_edge")
    resized = side or [processor.size["height"], processor.size["width"]]
    if getattr(processor, "do_center_crop", False):
        height, width = processor.crop_size["height"], processor.crop_size["width"]
        return height if side else [height, width], height / (side or processor.size["height"])
    if side and (fraction := getattr(processor, "crop_pct", None)):
        return (side, fraction) if side < _WARPED_FROM else ([side, side], 1.0)
    return resized, None if side else 1.0


def _measure_norm(processor: Any) -> dict[str, Any]:
    """Processors say in many ways how they scale values, so this looks at what becomes of three colours."""
    images = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    pixels = processor(images, return_tensors="pt")["pixel_values"].double().numpy()
    black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    std = 1 / (white - black)
    norm = {"mean": (0 - black * std).round(6).tolist(), "std": std.round(6).tolist()}
    return norm | ({"bgr": True} if np.isclose(red[2], white[2]) else {})
