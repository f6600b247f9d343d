"""`model=transformers`: a Hugging Face classifier, segmenter or detector, whichever the task needs."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from visionrig.errors import UserError
from visionrig.models.head import head_name
from visionrig.models.pretrained import LibraryModel, grey_as_rgb, take_bands
from visionrig.models.transformers_detector import TransformersDetector
from visionrig.models.transformers_library import (
    DEFAULT_NAME,
    library,
    load_pretrained,
    read_architecture,
    read_preprocessing,
)
from visionrig.ranges import Fraction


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
    arguments = class_names, architecture, name, pretrained, freeze, pretrained and load_weights, in_channels
    if target_kind in ("boxes", "instances", "keypoints"):
        return TransformersDetector(*arguments)
    return TransformersModel(*arguments, is_dense=target_kind in ("masks", "points"))


vars(from_transformers).update(study=read_architecture, preprocessing=read_preprocessing)


class TransformersModel(LibraryModel):
    """A classifier or a segmenter, with a new last layer."""

    net: Any

    def __init__(
        self,
        class_names: Sequence[str],
        architecture: Mapping[str, Any],
        name: str,
        pretrained: bool,
        freeze: bool | float,
        fetches: bool,
        in_channels: int,
        is_dense: bool,
    ) -> None:
        with library(name, fetches=False) as transformers:
            config = transformers.AutoConfig.for_model(**architecture)
            config.id2label = dict(enumerate(class_names))
            config.label2id = {label: number for number, label in config.id2label.items()}
            kind = (
                transformers.AutoModelForSemanticSegmentation
                if is_dense
                else transformers.AutoModelForImageClassification
            )
            try:
                net = kind.from_config(config, trust_remote_code=False)
            except ValueError:
                what, example = (
                    ("segmenter", "nvidia/mit-b0") if is_dense else ("classifier", "microsoft/resnet-50")
                )
                raise UserError(
                    f"transformers has no {what} for {name}, a {config.model_type}. "
                    f"Set model.name, as in model.name={example}."
                ) from None
        if fetches:
            heads = tuple(f"{head}." for head in _last_layers(net))
            load_pretrained(net, kind, name, new=[key for key in net.state_dict() if key.startswith(heads)])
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
