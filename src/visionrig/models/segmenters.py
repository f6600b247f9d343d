"""Networks that give each pixel a score for each class, or a density."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torchvision
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.models.dense import bilinear
from visionrig.models.encoder import Encoder, build_encoder
from visionrig.models.layers import conv, halving_pool, norm_relu
from visionrig.models.pretrained import (
    RESNET18,
    ExpectedInput,
    build_torchvision_net,
    grey_as_rgb,
    take_bands,
    torchvision_weights,
)
from visionrig.ranges import Fraction, Widths

_DEFAULT = "lraspp_mobilenet_v3_large"
_SEGMENTATION = torchvision.models.segmentation


class UNet(nn.Module):
    """Takes any size that its encoder does. On the way up, each map is resized to the one that it joins."""

    preprocessing = staticmethod(Encoder.preprocessing)

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        name: str = RESNET18,
        pretrained: bool = True,
        widths: Widths = (128, 64, 48, 32),
        freeze: bool | Fraction = False,
        pyramid: bool = True,
        load_weights: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(name, pretrained, load_weights, in_channels, image_size, freeze, pyramid)
        self.decoder = nn.ModuleList()
        inputs = self.encoder.widths[-1]
        for skip, width in zip(self.encoder.widths[-2::-1], widths, strict=False):
            layers = conv(inputs + skip, width), *norm_relu(width), conv(width, width), *norm_relu(width)
            self.decoder.append(nn.Sequential(*layers))
            inputs = width
        self.decoder.append(nn.Conv2d(inputs, num_classes, 1))

    def get_classifier(self) -> nn.Module:
        return self.decoder

    def forward(self, images: Tensor) -> Tensor:
        *skips, x = self.encoder(images)
        for block, skip in zip(self.decoder[:-1], reversed(skips), strict=False):
            x = block(torch.cat([functional.interpolate(x, skip.shape[2:]).to(skip.dtype), skip], dim=1))
        return bilinear(self.decoder[-1](x).float(), images.shape[2:])


class TorchvisionSegmenter(nn.Module):
    def __init__(
        self,
        num_classes: int,
        name: str = _DEFAULT,
        pretrained: bool | str = True,
        load_weights: bool = True,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        weights = torchvision_weights(name, pretrained, _SEGMENTATION)
        self.net = build_torchvision_net(name, weights if load_weights else None, num_classes=num_classes)
        take_bands(self.net, in_channels)

    def get_classifier(self) -> nn.Module:
        return self.net.get_submodule("classifier")

    def forward(self, images: Tensor) -> Tensor:
        return self.net(grey_as_rgb(images))["out"]

    @staticmethod
    def preprocessing(name: str = _DEFAULT, pretrained: bool | str = True, **_: Any) -> ExpectedInput | None:
        weights = torchvision_weights(name, pretrained, _SEGMENTATION)
        if not weights:
            return None
        preset = weights.transforms()
        return ExpectedInput(f"the weights {weights}", norm={"mean": preset.mean, "std": preset.std})


class DilatedCounter(nn.Module):
    """After CSRNet (Li et al.): pooling stages, then dilated convolutions that see far at that resolution.

    Returns a density for each pixel.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[PositiveInt] = (32, 64, 128),
        dilated: Sequence[PositiveInt] = (128, 128, 64),
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        sizes = [in_channels, *widths, *dilated]
        for number, (inputs, outputs) in enumerate(pairwise(sizes)):
            pools = number < len(widths)
            spacing = 1 if pools else 2
            self.layers.append(nn.Conv2d(inputs, outputs, 3, padding=spacing, dilation=spacing, bias=False))
            if pools:
                self.layers.append(halving_pool())
            self.layers.extend(norm_relu(outputs))
        self.head = nn.Conv2d(sizes[-1], 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        return bilinear(self.head(self.layers(images)).float(), images.shape[2:])
