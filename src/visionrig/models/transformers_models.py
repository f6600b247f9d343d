"""`model=transformers`: a Hugging Face classifier, segmenter or detector, whichever the task needs."""

import inspect
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from visionrig.errors import UserError, require_extra, some
from visionrig.models.fetching import building
from visionrig.models.head import head_name
from visionrig.models.pretrained import ExpectedInput, LibraryModel, grey_as_rgb, take_bands
from visionrig.models.transformers_detector import DETR_FAMILY, TransformersDetector
from visionrig.ranges import Fraction
from visionrig.system.console import log

DEFAULT_NAME = "facebook/detr-resnet-50"
_ROLES = {  # transformers' class for each, and an example of its weights
    "classifier": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "segmenter": ("AutoModelForSemanticSegmentation", "nvidia/mit-b0"),
    "detector": ("AutoModelForObjectDetection", DEFAULT_NAME),
}
_WARPED_FROM = 384  # ConvNeXt's processor does not crop from this size on.


def from_transformers(
    class_names: Sequence[str],
    facts: Mapping[str, Any],
    target_kind: str | None,
    name: str = DEFAULT_NAME,
    pretrained: bool = True,
    freeze: bool | Fraction = False,
    load_weights: bool = True,
    in_channels: int = 3,
) -> nn.Module:
    architecture = facts.get("architecture") or read_architecture(name)["architecture"]
    fetches = pretrained and load_weights
    if target_kind in ("boxes", "instances", "keypoints"):
        net = _build_net("detector", name, architecture, fetches, new_classes=None)
        return TransformersDetector(net, pretrained, freeze, in_channels, class_names)
    is_dense = target_kind in ("masks", "points")
    net = _build_net("segmenter" if is_dense else "classifier", name, architecture, fetches, class_names)
    return TransformersModel(net, pretrained, freeze, in_channels, is_dense)


class TransformersModel(LibraryModel):
    """A classifier or a segmenter, with a new last layer."""

    net: Any

    def __init__(
        self, net: Any, pretrained: bool, freeze: bool | float, in_channels: int, is_dense: bool
    ) -> None:
        take_bands(net, in_channels)
        for part in net.modules():  # They refuse images with another number of channels than this.
            if in_channels > 1 and hasattr(part, "num_channels") and not isinstance(part, nn.GroupNorm):
                part.num_channels = in_channels
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(net.forward).parameters
        self._settings = {"interpolate_pos_encoding": True} if takes_any_size else {}
        self._is_dense = is_dense
        super().__init__(net.float(), pretrained, freeze)

    def get_classifier(self) -> tuple[nn.Module, ...]:
        """A segmenter's head is its whole decoder."""
        if self._is_dense:
            return tuple(part for part in self.net.children() if part is not self.net.base_model)
        return tuple(map(self.net.get_submodule, _last_layers(self.net)))

    def head_layers(self) -> set[nn.Module]:
        return {layer for head in self.get_classifier() for layer in head.modules()}

    def forward(self, images: Tensor) -> Tensor:
        return self.net(grey_as_rgb(images), **self._settings).logits


def _last_layers(net: nn.Module) -> list[str]:
    """Those that depend on the classes. A distilled model has two, and so has one with an auxiliary head."""
    named = [name for name, part in net.named_modules() if name.endswith("classifier")]
    return [f"{name}.{head_name(net.get_submodule(name))}".rstrip(".") for name in named] or [head_name(net)]


@contextmanager
def _library(name: str, fetches: bool = True, source: str | None = None) -> Iterator[Any]:
    require_extra("transformers", "transformers", "model=transformers")
    import transformers

    with building(name, fetches, source):
        yield transformers


def _build_net(
    role: str, name: str, architecture: Mapping[str, Any], fetches: bool, new_classes: Sequence[str] | None
) -> nn.Module:
    """Without `new_classes`, it keeps the last layers that its weights have."""
    family = architecture["model_type"]
    if role == "detector" and family not in DETR_FAMILY:
        raise UserError(
            f"{name} is a {family}. As a detector, model=transformers takes: {', '.join(DETR_FAMILY)}."
        )
    class_name, example = _ROLES[role]
    with _library(name, fetches=False) as transformers:
        config = transformers.AutoConfig.for_model(**architecture)
        if new_classes is not None:
            config.id2label = dict(enumerate(new_classes))
            config.label2id = {label: number for number, label in config.id2label.items()}
        kind = getattr(transformers, class_name)
        try:
            net = kind.from_config(config, trust_remote_code=False)
        except ValueError:
            raise UserError(
                f"transformers has no {role} for {name}, a {family}. "
                f"Set model.name, as in model.name={example}."
            ) from None
    if fetches:
        heads = () if new_classes is None else tuple(f"{head}." for head in _last_layers(net))
        _load_pretrained(net, kind, name, new=[key for key in net.state_dict() if key.startswith(heads)])
    return net


def _load_pretrained(net: nn.Module, kind: Any, name: str, new: Collection[str]) -> None:
    """All weights but the `new` ones. A model that is loaded as a whole would train other parameters."""
    with _library(name, source=name) as transformers:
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


def read_architecture(name: str = DEFAULT_NAME, **_: Any) -> dict[str, Any]:
    """The run keeps this among its facts, so that it opens without the Hub."""
    with _library(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(config.to_json_string(use_diff=False))
    incidental = "transformers_version", "_name_or_path"
    return {"architecture": {key: value for key, value in settings.items() if key not in incidental}}


def read_preprocessing(name: str = DEFAULT_NAME, **_: Any) -> ExpectedInput:
    with _library(name) as transformers:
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


vars(from_transformers).update(study=read_architecture, preprocessing=read_preprocessing)
