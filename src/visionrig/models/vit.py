"""A plain vision transformer as a backbone, and what the models that are built on one have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError
from visionrig.model_names import DINOV2_SMALL, is_plain_vit
from visionrig.models.dense import bilinear
from visionrig.models.pretrained import ExpectedInput, LibraryModel, TimmModel, build_timm_net

BLOCKS = 4  # whose outputs are used. They are evenly spaced, as the early ones know more of textures.
PATCH = 14  # DINOv2's, of which the sizes that visionrig chooses are multiples
_LARGEST_PATCH = 32
_IS_X86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


class _Linear(nn.Linear):
    """torch leaves a matrix product to MKL and a convolution to oneDNN, which is twice as fast on AMD."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not (_IS_X86 and tokens.is_cpu) or tokens.requires_grad or torch.compiler.is_compiling():
            return super().forward(tokens)
        column = tokens.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # The dilation changes no value. Without it, a single thread would not be given to oneDNN.
        outputs = functional.conv2d(column, self.weight[..., None, None], self.bias, dilation=2)
        return outputs.permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


class VitBackbone(LibraryModel):
    """Takes images of any size, which it resizes to whole patches."""

    net: Any

    def __init__(
        self,
        name: str,
        pretrained: bool,
        load_weights: bool,
        in_channels: int,
        image_size: tuple[int, int],
        freeze: bool | float,
    ) -> None:
        if not is_plain_vit(name):
            raise UserError(f"{name} is no plain vision transformer. It suits model=timm, unet or fcos.")
        arguments = {"num_classes": 0, "in_chans": in_channels, "dynamic_img_size": True}
        height, width = (max(side, _LARGEST_PATCH) for side in image_size)
        net = build_timm_net(name, pretrained, load_weights, (height, width), arguments)
        for layer in net.blocks.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _Linear
        if net.pos_embed is not None:  # On a GPU, the gradient of their resampling would not repeat.
            net.pos_embed.requires_grad_(False)
        super().__init__(net, pretrained, freeze)
        self.width = net.embed_dim

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """[N, BLOCKS × width] of the class tokens, and [N, h, w, BLOCKS × width] of the patches."""
        patch = self.net.patch_embed.patch_size[0]
        rows, columns = (max(1, round(side / patch)) for side in images.shape[2:])
        if images.shape[2:] != (rows * patch, columns * patch):
            images = bilinear(images, (rows * patch, columns * patch))
        # In bf16, a CPU's fused attention takes twice as long as the two plain products do.
        is_fused = not (images.is_cpu and torch.is_autocast_enabled("cpu"))
        for block in self.net.blocks:
            block.attn.fused_attn = is_fused
        depth = len(self.net.blocks)
        chosen = [-(-depth * (number + 1) // BLOCKS) - 1 for number in range(BLOCKS)]
        blocks = self.net.forward_intermediates(
            images, chosen, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        )
        pairs = [block if isinstance(block, tuple) else (block, block.mean(1, True)) for block in blocks]
        patches = torch.cat([functional.layer_norm(own, [self.width]) for own, _ in pairs], dim=2)
        tokens = torch.cat([functional.layer_norm(own[:, 0], [self.width]) for _, own in pairs], dim=1)
        return tokens, patches.unflatten(1, (rows, columns))


class VitModel(nn.Module, ABC):
    """A backbone and a head. While the backbone is frozen, a run computes `encode` once for each image."""

    def __init__(self, backbone: VitBackbone) -> None:
        super().__init__()
        self.backbone = backbone

    @property
    def freeze(self) -> bool | float:
        return self.backbone.freeze

    @freeze.setter
    def freeze(self, value: bool) -> None:
        self.backbone.freeze = value

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor:
        """All that the head needs of the backbone."""

    @staticmethod
    @abstractmethod
    def choose_size(data: ImageSet) -> tuple[list[int], str]:
        """The height and width that suit a set, and the reason."""

    @staticmethod
    def preprocessing(name: str = DINOV2_SMALL, pretrained: bool = True, **_: Any) -> ExpectedInput | None:
        known = TimmModel.preprocessing(name, pretrained)
        return known and replace(known, image_size=None, crop_fraction=None)


def size_of_patches(data: ImageSet, patches: float) -> list[int]:
    """About that many, in the shape that the set's training images have on average."""
    heights, widths = data.images.sizes[data.rows("train") if data.counts["train"] else data.scored_rows].T
    ratio = np.exp(np.log(heights / widths).mean())
    rows = max(1, round(np.sqrt(patches * ratio)))
    return [PATCH * rows, PATCH * max(1, round(patches / rows))]


def own_patches(data: ImageSet) -> float:
    """How many patches a typical image has at its own size."""
    return float(np.median(data.images.sizes.prod(1))) / PATCH**2
