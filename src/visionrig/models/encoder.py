"""Any timm backbone as a source of maps at several strides."""

from typing import Any

from torch import Tensor, nn

from visionrig.augment.tensors import channels_first
from visionrig.model_names import is_plain_vit
from visionrig.models.dense import bilinear
from visionrig.models.pretrained import RESNET18, ExpectedInput, LibraryModel, TimmModel, build_timm_net
from visionrig.models.vit import VitBackbone

_PYRAMID_STRIDES = 8, 16, 32


class Encoder(LibraryModel):
    """A timm model that gives a map for each stage, the finest first, with these `widths` and `strides`."""

    def __init__(self, net: Any, pretrained: bool, freeze: bool | float) -> None:
        super().__init__(net, pretrained, freeze)
        self.widths = net.feature_info.channels()
        self.strides = net.feature_info.reduction()

    def head_layers(self) -> set[nn.Module]:
        return set()

    def forward(self, images: Tensor) -> list[Tensor]:  # type: ignore[override]
        maps = self.net(images)
        is_channels_last = getattr(self.net, "output_fmt", "") == "NHWC"
        return list(map(channels_first, maps)) if is_channels_last else maps

    @staticmethod
    def preprocessing(name: str = RESNET18, pretrained: bool = True, **_: Any) -> ExpectedInput | None:
        """The weights' channels and statistics. The size and crop that they classified at do not apply."""
        known = TimmModel.preprocessing(name, pretrained)
        return known and ExpectedInput(known.source, channels=known.channels, norm=known.norm)


class VitPyramid(VitBackbone):
    """A plain transformer has one stride. Its blocks' maps are resized to three (ViTDet; Li et al., 2022)."""

    strides = _PYRAMID_STRIDES

    @property
    def widths(self) -> list[int]:
        return [self.width] * len(self.strides)

    def forward(self, images: Tensor) -> list[Tensor]:  # type: ignore[override]
        blocks = channels_first(super().forward(images)[1]).split(self.width, dim=1)[-len(self.strides) :]
        sizes = ([-(-side // stride) for side in images.shape[2:]] for stride in self.strides)
        return list(map(bilinear, blocks, sizes))


def build_encoder(
    name: str,
    pretrained: bool,
    load_weights: bool,
    in_channels: int,
    image_size: tuple[int, int],
    freeze: bool | float,
    pyramid: bool,
) -> Encoder | VitPyramid:
    """`pyramid` is false only in stored runs, whose transformers gave three maps of one stride."""
    if pyramid and is_plain_vit(name):
        return VitPyramid(name, pretrained, load_weights, in_channels, image_size, freeze)
    arguments = {"features_only": True, "in_chans": in_channels}
    return Encoder(build_timm_net(name, pretrained, load_weights, image_size, arguments), pretrained, freeze)
