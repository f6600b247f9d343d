"""Any timm model as a source of feature maps, for the heads that label pixels or find boxes."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from visionrig.errors import UserError
from visionrig.models.pretrained import ExpectedInput, TimmModel, timm_net


class Encoder(nn.Module):
    """Gives a map for each stage, the finest first. `widths` and `strides` describe them."""

    def __init__(
        self, name: str, pretrained: bool, load_weights: bool, in_channels: int, image_size: tuple[int, int]
    ) -> None:
        super().__init__()
        arguments = {"features_only": True, "in_chans": in_channels}
        try:
            net = timm_net(name, pretrained, load_weights, image_size, arguments)
        except RuntimeError as error:
            raise UserError(f"timm's {name} gives no feature maps: {error}") from None
        self.net = net
        self.widths = net.feature_info.channels()
        self.strides = net.feature_info.reduction()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.net(images)
        return (
            [features.permute(0, 3, 1, 2) for features in maps]
            if getattr(self.net, "output_fmt", "") == "NHWC"
            else maps
        )


def encoder_preprocessing(
    name: str = "resnet18.a1_in1k", pretrained: bool = True, **_: Any
) -> ExpectedInput | None:
    """The weights' channels and statistics. The size and crop that they classified at do not carry over."""
    known = TimmModel.preprocessing(name, pretrained)
    return known and replace(known, image_size=None, interpolation=None, crop_fraction=None)
