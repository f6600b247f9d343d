"""A decoder from a vision transformer's patches to finer maps, and the segmenter that is made of it."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import channels_first
from visionrig.data.imageset import ImageSet
from visionrig.data.targets.sides import Mirroring
from visionrig.data.targets.spatial import smallest_objects
from visionrig.model_names import DINOV2_SMALL
from visionrig.models.dense import bilinear
from visionrig.models.layers import conv, norm_relu
from visionrig.models.vit import BLOCKS, VitBackbone, VitModel, own_patches, size_of_patches
from visionrig.ranges import BelowOne, Fraction

_STEM = 16, 32, 48  # the widths of the pixels' own maps, at strides of 2, 4 and 8
_FEWEST_PATCHES, _MOST_PATCHES = 256, 768
_MOST_GROWTH = 2.5  # of a small image's area

Widths = Annotated[Sequence[PositiveInt], Field(min_length=2, max_length=4)]


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, 3, stride), *norm_relu(outputs))


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        convolution = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False)
        self.layers = nn.Sequential(convolution, *norm_relu(width))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)


def residuals(width: int, *dilations: int) -> nn.Module:
    return nn.Sequential(*(Residual(width, dilation) for dilation in dilations))


def _dropout_mask(like: Tensor, dropout: float, *shape: int) -> Tensor:
    return functional.dropout(like.new_ones(shape), dropout)


class Projection(nn.Linear):
    """Its dropout hides a feature from a whole image. Hiding the weights does that at far less cost."""

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__(features, width, bias=False)
        self.dropout = dropout

    def forward(self, patches: Tensor) -> Tensor:
        weight = self.weight.T
        if self.training:
            weight = weight * _dropout_mask(weight, self.dropout, len(patches), self.in_features, 1)
        return (patches.flatten(1, 2) @ weight).unflatten(1, patches.shape[1:3])


class PatchDecoder(nn.Module):
    """The patches say what is there, and a few convolutions of the pixels say where its edges are.

    `widths` are those at the patches' stride, and then at strides of 8, 4 and 2, as far as they go.
    A few hundred images are soon learnt by heart, so `dropout` hides both features and whole patches.
    """

    def __init__(self, in_channels: int, features: int, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.project = Projection(features, widths[0], dropout)
        self.activate = nn.Sequential(*norm_relu(widths[0]))
        self.mix = residuals(widths[0], 1, 2)
        stem = [block(*pair, stride=2) for pair in pairwise([in_channels, *_STEM])]
        stem[-1].append(residuals(_STEM[-1], 1, 1))
        self.stem = nn.ModuleList(stem)
        self.reductions = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in pairwise(widths))
        skips = zip(widths[1:], reversed(_STEM), strict=False)
        stages = [block(width + skip, width) for width, skip in skips]
        stages[0].append(residuals(widths[1], 1, 2))
        self.stages = nn.ModuleList(stages)

    def forward(self, images: Tensor, patches: Tensor, mirrored: list[int]) -> Tensor:
        maps = self.activate(channels_first(self.project(patches)))
        if self.training:
            maps = maps * _dropout_mask(maps, self.dropout, len(maps), 1, *maps.shape[2:])
        if mirrored:
            images, maps = images.flip(mirrored), maps.flip(mirrored)
        skips = [images]
        for layer in self.stem:
            skips.append(layer(skips[-1]))
        maps = self.mix(maps)
        for narrow, stage, skip in zip(self.reductions, self.stages, reversed(skips), strict=False):
            maps = stage(torch.cat([bilinear(narrow(maps), skip.shape[2:]).to(skip.dtype), skip], dim=1))
        return maps


class DenseVit(VitModel):
    """A backbone, a decoder, and a last convolution with this many outputs for each place.

    With `mirror`, the decoder trains on mirrored maps, in which left and right classes change places.
    The backbone has seen the image as it is, so its features can be cached.
    """

    def __init__(
        self,
        backbone: VitBackbone,
        in_channels: int,
        outputs: int,
        widths: Sequence[int],
        dropout: float,
        mirror: bool,
        class_names: Sequence[str],
    ) -> None:
        super().__init__(backbone)
        self.sides = Mirroring.of(class_names)
        self.mirror = mirror and not self.sides.doubt
        self.is_upright = nn.Buffer(torch.tensor(True))  # The decoder then sees no map upside down.
        self._axes: list[int] = []
        decoder = PatchDecoder(in_channels, BLOCKS * backbone.width, widths, dropout)
        self.head = nn.ModuleDict({"decoder": decoder, "output": nn.Conv2d(widths[-1], outputs, 1)})

    def get_classifier(self) -> nn.Module:
        return self.head

    def train(self, mode: bool = True) -> Self:
        self._axes = ([3] if self.is_upright else [2, 3]) if mode and self.mirror else []
        return super().train(mode)

    def encode(self, images: Tensor) -> Tensor:
        return self.backbone(images)[1]

    def decode(self, images: Tensor) -> tuple[Tensor, Tensor, list[int]]:
        """The outputs, the maps that they come from, and the axes along which those are mirrored."""
        patches = getattr(images, "patches", None)
        patches = self.encode(images) if patches is None else patches
        axes = [axis for axis in self._axes if torch.rand(()) < 0.5]
        maps = self.head["decoder"](images, patches, axes)
        return reduce(self.mirror_outputs, axes, self.head["output"](maps).float()), maps, axes

    def mirror_outputs(self, outputs: Tensor, axis: int) -> Tensor:
        """From [N, classes, H, W] of the mirrored image to those of the image itself."""
        if self.sides.matter:
            outputs = torch.stack([outputs[:, other] for other in self.sides.classes], dim=1)
        return outputs.flip(axis)

    @staticmethod
    def choose_size(data: ImageSet) -> tuple[list[int], str]:
        """The class with the smallest objects gets them two patches wide, if the limits allow that."""
        smallest = smallest_objects(data)
        most = min(max(_MOST_GROWTH * own_patches(data), _FEWEST_PATCHES), _MOST_PATCHES)
        patches = min(max((2 / smallest) ** 2, _FEWEST_PATCHES), most)
        reason = f"the images' shape, and objects that span {smallest:.0%} of them"
        return size_of_patches(data, patches), reason


def with_patches(images: Tensor, patches: Tensor) -> Tensor:
    """These very images now carry what `encode` makes of them. A mirrored or resized copy does not."""
    images.patches = patches  # type: ignore[attr-defined]
    return images


class VitSegmenter(DenseVit):
    """Its maps have the stride of its last stage."""

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        class_names: Sequence[str],
        name: str = DINOV2_SMALL,
        pretrained: bool = True,
        freeze: bool | Fraction = True,
        widths: Widths = (128, 64, 32),
        dropout: BelowOne = 0.2,
        mirror: bool = True,
        load_weights: bool = True,
    ) -> None:
        backbone = VitBackbone(name, pretrained, load_weights, in_channels, image_size, freeze)
        super().__init__(backbone, in_channels, len(class_names), widths, dropout, mirror, class_names)

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(images)[0]
