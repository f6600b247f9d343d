"""Labels, tags or numbers from a linear head on a vision transformer's pooled features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.imageset import ImageSet
from visionrig.model_names import DINOV2_SMALL
from visionrig.models.edges import EDGE_FEATURES, edge_histograms
from visionrig.models.vit import BLOCKS, PATCH, VitBackbone, VitModel, own_patches, size_of_patches
from visionrig.ranges import Fraction

_FEWEST_PATCHES, _MOST_PATCHES = 64, 144
_LENGTH = 5.0  # of a vector of standardised features, at which the optimisers' usual rates suit the head
_LAYOUT_WEIGHT = 0.5
_BAND_FEATURES, _BANDS_WEIGHT = 4, 20


class VitClassifier(VitModel):
    """Each block gives its class token, and the mean and the spread of its patches.

    The early blocks also give how their patches change from top to bottom and from left to right.
    Histograms of edges add what a transformer misses in digits and signs. Its three colours each take
    several of any other bands, so each band also gives a few figures of its own.
    """

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        name: str = DINOV2_SMALL,
        pretrained: bool = True,
        freeze: bool | Fraction = True,
        load_weights: bool = True,
    ) -> None:
        super().__init__(VitBackbone(name, pretrained, load_weights, in_channels, image_size, freeze))
        self.bands = in_channels * (in_channels not in (1, 3))
        features = 4 * BLOCKS * self.backbone.width + _BAND_FEATURES * self.bands + EDGE_FEATURES
        self.mean = nn.Buffer(torch.zeros(features))
        self.scale = nn.Buffer(torch.ones(features))
        self.head = nn.Linear(features, num_classes)
        nn.init.zeros_(self.head.weight)

    @property
    def is_fitted(self) -> bool:
        return bool(self.head.weight.any())

    def get_classifier(self) -> nn.Module:
        return self.head

    def encode(self, images: Tensor) -> Tensor:
        tokens, patches = (values.float() for values in self.backbone(images))
        by_row, by_column = patches.mean(2), patches.mean(1)
        mean = by_row.mean(1)
        spread = (patches.square().mean((1, 2)) - mean.square()).clamp(min=1e-6).sqrt()
        early = patches.shape[3] // 2
        slopes = (_slope(lines[..., :early]) for lines in (by_row, by_column))
        bands = [_band_features(images)] if self.bands else []
        return torch.cat([tokens, mean, spread, *slopes, *bands, edge_histograms(images)], dim=1)

    def standardize_by(self, features: Tensor, edge_weight: float) -> None:
        weights = torch.ones_like(self.scale)
        weights[3 * BLOCKS * self.backbone.width :] = _LAYOUT_WEIGHT
        if self.bands:
            weights[-EDGE_FEATURES - _BAND_FEATURES * self.bands :] = _BANDS_WEIGHT / self.bands**0.5
        weights[-EDGE_FEATURES:] = edge_weight
        spread = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        divisor = (spread + 0.01 * spread.mean() + 1e-6).to(weights)
        self.scale.copy_(weights * _LENGTH / weights.norm() / divisor)

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale

    def forward(self, images: Tensor) -> Tensor:
        """Of images, or of their features. The head is too small to gain from half precision."""
        features = images if images.ndim == 2 else self.encode(images)
        with torch.autocast(features.device.type, enabled=False):
            return self.head(self.standardize(features))

    @staticmethod
    def choose_size(data: ImageSet) -> tuple[list[int], str]:
        patches = min(max(16 * own_patches(data), _FEWEST_PATCHES), _MOST_PATCHES)
        size = "the usual area" if patches == _MOST_PATCHES else "less area for small images"
        return size_of_patches(data, patches), f"the images' shape, at {size}"


def _band_features(images: Tensor) -> Tensor:
    """Each band's mean and spread, and the means of its darkest and its brightest patch."""
    patches = functional.avg_pool2d(images.float(), PATCH, PATCH // 2, PATCH // 2, count_include_pad=False)
    figures = images.mean((2, 3)), images.std((2, 3)), patches.amin((2, 3)), patches.amax((2, 3))
    return torch.cat(figures, dim=1)


def _slope(lines: Tensor) -> Tensor:
    """[N, width] of how [N, L, width] rises along L."""
    return (lines * torch.linspace(-1, 1, lines.shape[1], device=lines.device)[:, None]).mean(1)
