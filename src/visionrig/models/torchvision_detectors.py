"""torchvision's detectors, which here neither normalise nor resize: the run's own steps have done both.

They keep torchvision's conventions, so the task calls them through `detector.TorchvisionAdapter`.
"""

import re
from collections import OrderedDict
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from visionrig.errors import UserError
from visionrig.models.encoder import Encoder, VitPyramid, build_encoder
from visionrig.models.pretrained import (
    RESNET18,
    ExpectedInput,
    build_torchvision_net,
    grey_as_rgb,
    take_bands,
    torchvision_weights,
)
from visionrig.private_apis import freezing_as_if_pretrained
from visionrig.ranges import Fraction

_DEFAULT = "fasterrcnn_mobilenet_v3_large_fpn"
_LEVELS = 3
_SET_ELSEWHERE = r"(min|max)_size|image_(mean|std)|(box_)?(score|nms)_thresh"


class _Batching(GeneralizedRCNNTransform):
    """Only pads images into a batch; but SSD's anchors are for one size, so its images are still resized."""

    def __init__(self, original: GeneralizedRCNNTransform) -> None:
        super().__init__(1, 1, [], [], original.size_divisible, original.fixed_size)

    def normalize(self, image: Tensor) -> Tensor:
        return image

    def resize(self, image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
        return super().resize(image, target) if self.fixed_size else (image, target)


def _anchors_in_fp32(generator: nn.Module, inputs: tuple[Any, list[Tensor]]) -> tuple[Any, list[Tensor]]:
    """Only the maps' sizes and type are looked at, so no values need converting."""
    images, maps = inputs
    return images, [features.detach()[:0].float() for features in maps]


def _outputs_in_fp32(head: nn.Module, inputs: object, outputs: Any) -> Any:
    return _as_fp32(outputs)


def _as_fp32(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_fp32(item) for name, item in value.items()}
    return value.float() if isinstance(value, Tensor) else type(value)(map(_as_fp32, value))


class _Detector(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net
        net.transform = _Batching(net.transform)
        # torchvision does its box arithmetic in the type of the maps and of the heads' outputs. In bf16,
        # coordinates beyond 1,024 would be rounded to multiples of 8.
        two_stage = hasattr(net, "roi_heads")
        dense = net.rpn if two_stage else net
        dense.anchor_generator.register_forward_pre_hook(_anchors_in_fp32)
        for head in [dense.head, net.roi_heads.box_predictor] if two_stage else [dense.head]:
            head.register_forward_hook(_outputs_in_fp32)

    def get_classifier(self) -> nn.Module:
        return self.net.roi_heads if hasattr(self.net, "roi_heads") else self.net.head

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]] | None = None) -> Any:
        return self.net(images, targets)


class TorchvisionDetector(_Detector):
    def __init__(
        self,
        num_classes: int,
        name: str = _DEFAULT,
        pretrained: bool | str = True,
        options: dict[str, Any] | None = None,
        load_weights: bool = True,
        in_channels: int = 3,
    ) -> None:
        weights = torchvision_weights(name, pretrained, detection)
        if name.startswith(("maskrcnn", "keypointrcnn")):
            raise UserError(
                f"{name} learns from more than boxes. Its detector alone is fasterrcnn_resnet50_fpn."
            )
        options = options or {}
        if own := [key for key in options if re.fullmatch(_SET_ELSEWHERE, key)]:
            raise UserError(
                f"model.options.{own[0]} would have no effect: aug, norm and task settings do that."
            )
        if options.get("trainable_backbone_layers") is not None and not weights:
            raise UserError("model.options.trainable_backbone_layers would freeze random weights.")
        loaded = weights if load_weights else None
        with freezing_as_if_pretrained(name):
            super().__init__(build_torchvision_net(name, loaded, num_classes=num_classes + 1, **options))
        take_bands(self.net, in_channels)
        self.pretrained = bool(weights)
        if weights and name in ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn"):
            for layer in self.net.backbone.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eps = 1e-12  # these weights were learnt with none at all

    def train(self, mode: bool = True) -> Self:
        """A detector's batches are too small to improve on a pretrained backbone's statistics."""
        super().train(mode)
        self.net.backbone.train(mode and not self.pretrained)
        return self

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]] | None = None) -> Any:
        return self.net(grey_as_rgb(images), targets)

    @staticmethod
    def preprocessing(name: str = _DEFAULT, pretrained: bool | str = True, **_: Any) -> ExpectedInput | None:
        weights = torchvision_weights(name, pretrained, detection)
        if not weights:
            return None
        with torch.random.fork_rng(devices=[]):
            own = build_torchvision_net(name, None).get_submodule("transform")
        return ExpectedInput(f"the weights {weights}", norm={"mean": own.image_mean, "std": own.image_std})


class FCOS(_Detector):
    """torchvision's FCOS and feature pyramid, on the last three stages of a timm model."""

    preprocessing = staticmethod(Encoder.preprocessing)

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        name: str = RESNET18,
        pretrained: bool = True,
        width: Annotated[int, Field(gt=0, multiple_of=32)] = 128,
        depth: PositiveInt = 2,
        freeze: bool | Fraction = False,
        pyramid: bool = True,
        load_weights: bool = True,
    ) -> None:
        encoder = build_encoder(name, pretrained, load_weights, in_channels, image_size, freeze, pyramid)
        strides = encoder.strides[-_LEVELS:]
        anchors = AnchorGenerator([(stride,) for stride in strides], [(1.0,)] * len(strides))
        head = detection.fcos.FCOSHead(width, 1, num_classes + 1, depth)
        super().__init__(detection.FCOS(_Pyramid(encoder, width), None, anchor_generator=anchors, head=head))


class _Pyramid(nn.Module):
    def __init__(self, encoder: Encoder | VitPyramid, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.out_channels = width
        self.fpn = ops.FeaturePyramidNetwork(encoder.widths[-_LEVELS:], width)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.encoder(images.contiguous(memory_format=torch.channels_last))[-_LEVELS:]
        return self.fpn(OrderedDict((str(level), features) for level, features in enumerate(maps)))
