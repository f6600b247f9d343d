"""Networks from timm and torchvision: classifiers with a head for our classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import ModuleType
from typing import Annotated, Any, Self

import torchvision
from pydantic import AfterValidator
from torch import Tensor, nn

from visionrig.errors import UserError, suggest
from visionrig.model_names import is_plain_vit
from visionrig.models.fetching import building
from visionrig.models.head import head_name, head_of, heads_of, keep_outputs
from visionrig.private_apis import read_timm_repository
from visionrig.ranges import Fraction

RESNET18 = "resnet18.a1_in1k"
_REPOSITORIES = "hf-hub:", "hf_hub:", "local-dir:"


@dataclass(frozen=True)
class ExpectedInput:
    """How the images that a set of weights learnt from were prepared."""

    source: str
    image_size: int | Sequence[int] | None = None
    channels: int = 3
    interpolation: str | None = None
    crop_fraction: float | None = None
    norm: dict[str, Any] = field(default_factory=dict)


class LibraryModel(nn.Module):
    """`freeze` is true for the whole backbone, or else the share of its first layers that is frozen."""

    def __init__(self, net: nn.Module, pretrained: bool, freeze: bool | float) -> None:
        super().__init__()
        if freeze and not pretrained:
            raise UserError(
                f"model.freeze={str(freeze).lower()} would freeze random weights. Set model.pretrained=true."
            )
        self.net = net
        self.freeze = True if freeze == 1 else freeze
        for layer in self._frozen_layers():
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their batch-norm statistics too."""
        super().train(mode and self.freeze is not True)
        for layer in self._frozen_layers():
            layer.training = False
        self.training = mode
        return self

    def head_layers(self) -> set[nn.Module]:
        return set(heads_of(self.net).modules())

    def _frozen_layers(self) -> list[nn.Module]:
        if not self.freeze:
            return []
        head = self.head_layers()
        backbone = [layer for layer in self.net.modules() if layer not in head]
        layers = [layer for layer in backbone if list(layer.parameters(recurse=False))]
        return layers[: round(self.freeze * len(layers))]

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)


class TimmModel(LibraryModel):
    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        name: str = RESNET18,
        pretrained: bool = True,
        freeze: bool | Fraction = False,
        options: dict[str, Any] | None = None,
        load_weights: bool = True,
        size_varies: bool = False,
        kept_outputs: Sequence[int] | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        """With `kept_outputs`, the head is the pretrained one, cut down to those."""
        arguments = {"num_classes": num_classes, "in_chans": in_channels, **(options or {})}
        architecture = (facts or {}).get("architecture")
        if size_varies and is_plain_vit(architecture["name"] if architecture else name):
            arguments = {"dynamic_img_size": True, "dynamic_img_pad": True} | arguments
        if kept_outputs:
            del arguments["num_classes"]
        net = build_timm_net(name, pretrained, load_weights, image_size, arguments, architecture)
        if kept_outputs:
            keep_outputs(net, kept_outputs)
        super().__init__(net, pretrained, freeze)

    @staticmethod
    def study(name: str = RESNET18, **_: Any) -> dict[str, Any]:
        """The run keeps what a repository says of its model, so that it opens without that."""
        return {"architecture": _read_repository(name)} if name.startswith(_REPOSITORIES) else {}

    @staticmethod
    def wordnet_ids(name: str = RESNET18, pretrained: bool = True, **_: Any) -> list[str] | None:
        """Of the pretrained head's classes, if they are ImageNet's."""
        return _imagenet_ids(_timm_config(name, pretrained).num_classes) if pretrained else None

    @staticmethod
    def preprocessing(name: str = RESNET18, pretrained: bool = True, **_: Any) -> ExpectedInput | None:
        known = _timm_config(name, pretrained)
        if not pretrained:
            return None
        channels, height, width = known.input_size
        # A pair makes the eval resize set both sides, which is what timm calls "squash".
        size = height if height == width and known.crop_mode != "squash" else [height, width]
        norm = {"mean": list(known.mean), "std": list(known.std)}
        source = f"the weights of {name}"
        return ExpectedInput(source, size, channels, known.interpolation, known.crop_pct, norm)


def _torchvision_name(name: str) -> str:
    """Checked with the config, so that a recipe's timm name is seen not to fit."""
    torchvision_weights(name, pretrained=False)
    return name


class TorchvisionModel(LibraryModel):
    def __init__(
        self,
        num_classes: int,
        name: Annotated[str, AfterValidator(_torchvision_name)] = "resnet18",
        pretrained: bool | str = True,
        freeze: bool | Fraction = False,
        options: dict[str, Any] | None = None,
        load_weights: bool = True,
        kept_outputs: Sequence[int] | None = None,
        in_channels: int = 3,
    ) -> None:
        weights = torchvision_weights(name, pretrained)
        fetches = bool(weights and load_weights)
        arguments = dict(options or {})
        if name in ("googlenet", "inception_v3"):  # Their builders change the network when given weights.
            arguments.update(transform_input=bool(weights), init_weights=not fetches, aux_logits=fetches)
        with building(name, fetches, weights.url if fetches else None):
            net = torchvision.models.get_model(name, weights=weights if fetches else None, **arguments)
        if getattr(net, "aux_logits", False):
            net.aux_logits = False
            for auxiliary in {"aux1", "aux2", "AuxLogits"} & dict(net.named_children()).keys():
                setattr(net, auxiliary, None)
        if kept_outputs:
            keep_outputs(net, kept_outputs)
        else:
            inputs = head_of(net).get_parameter("weight").shape[1]
            is_conv = isinstance(head_of(net), nn.Conv2d)
            new = nn.Conv2d(inputs, num_classes, 1) if is_conv else nn.Linear(inputs, num_classes)
            net.set_submodule(head_name(net), new)
        take_bands(net, in_channels)
        super().__init__(net, bool(weights), freeze)

    def forward(self, images: Tensor) -> Tensor:
        return self.net(grey_as_rgb(images))

    @staticmethod
    def wordnet_ids(name: str = "resnet18", pretrained: bool | str = True, **_: Any) -> list[str] | None:
        weights = torchvision_weights(name, pretrained)
        return _imagenet_ids(len(weights.meta["categories"])) if weights else None

    @staticmethod
    def preprocessing(
        name: str = "resnet18", pretrained: bool | str = True, **_: Any
    ) -> ExpectedInput | None:
        weights = torchvision_weights(name, pretrained)
        if not weights:
            return None
        preset = weights.transforms()
        size = preset.crop_size[0]
        norm = {"mean": list(preset.mean), "std": list(preset.std)}
        fraction = size / preset.resize_size[0]
        return ExpectedInput(f"the weights {weights}", size, 3, preset.interpolation.value, fraction, norm)


def _imagenet_ids(count: int) -> list[str] | None:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": count})
    return ImageNetInfo(subset).label_names() if subset else None


def build_timm_net(
    name: str,
    pretrained: bool,
    load_weights: bool,
    image_size: tuple[int, int],
    arguments: dict[str, Any],
    architecture: Mapping[str, Any] | None = None,
) -> Any:
    """A model that is made for one input size is made for `image_size`."""
    import timm

    fetches = pretrained and load_weights
    if architecture and not fetches:
        name, known = architecture["name"], timm.models.PretrainedCfg(**architecture["weights"])
        stored = {"pretrained_cfg": known, **architecture["arguments"]}
    else:
        known, stored = _timm_config(name, pretrained), {}
    sized: dict[str, Any] = {"img_size": image_size} if known and known.fixed_input_size else {}
    source = None
    if fetches and not (known.file or "pretrained_cfg_overlay" in arguments):  # Either may name a local file.
        source = known.hf_hub_id or str(known.url)
        timm.models.set_pretrained_download_progress()  # This is for weights that are not on the Hub.
    with building(name, fetches, source):
        return timm.create_model(name, pretrained=fetches, **stored | sized | arguments)


def _read_repository(name: str) -> dict[str, Any]:
    import timm

    source, _, place = name.partition(":")
    with building(name, fetches=True):
        weights, model, arguments = read_timm_repository(place, is_local=source == "local-dir")
    known = {setting.name for setting in fields(timm.models.PretrainedCfg)}
    known -= {"label_names", "label_descriptions"}
    weights = {key: value for key, value in weights.items() if key in known}
    return {"name": model, "arguments": arguments or {}, "weights": weights}


def _timm_config(name: str, pretrained: bool) -> Any:
    import timm

    if name.startswith(_REPOSITORIES):
        return timm.models.PretrainedCfg(**_read_repository(name)["weights"])
    if not timm.is_model(name):
        raise UserError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    try:
        known = timm.get_pretrained_cfg(name)
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(f"timm has no weights '{name}'. {suggest(name, tagged)}") from None
    if pretrained and not (known and known.has_weights):
        raise UserError(f"timm has no weights for '{name}'. Set model.pretrained=false.")
    return known


def torchvision_weights(name: str, pretrained: bool | str, family: ModuleType = torchvision.models) -> Any:
    known = torchvision.models.list_models(family)
    if name not in known:
        raise UserError(f"{family.__name__} has no '{name}'. {suggest(name, known)}")
    if not pretrained:
        return None
    choices = torchvision.models.get_model_weights(name).__members__
    key = "DEFAULT" if pretrained is True else pretrained
    if key not in choices:
        raise UserError(f"torchvision has no weights '{key}' for {name}. {suggest(key, choices)}")
    return choices[key]


def build_torchvision_net(name: str, weights: Any, **arguments: Any) -> nn.Module:
    """A torchvision detector or segmenter, with those of the weights that do not depend on the classes."""
    with building(name, bool(weights), weights and weights.url):
        net = torchvision.models.get_model(name, weights=None, weights_backbone=None, **arguments)
        stored = weights.get_state_dict(check_hash=True) if weights else {}
    own = net.state_dict()
    # Keys that the model lacks are passed on, because torchvision renames those of older files as it loads.
    net.load_state_dict(
        {key: value for key, value in stored.items() if own.get(key, value).shape == value.shape},
        strict=False,
    )
    return net


def take_bands(net: nn.Module, bands: int) -> None:
    """Make a network for RGB take other bands, as timm does: each gets the filters of a colour in turn."""
    if bands not in (1, 3):
        from timm.models import adapt_input_conv

        first = next(layer for layer in net.modules() if isinstance(layer, nn.Conv2d))
        first.weight = nn.Parameter(adapt_input_conv(bands, first.weight.detach()))
        first.in_channels = bands


def grey_as_rgb(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images
