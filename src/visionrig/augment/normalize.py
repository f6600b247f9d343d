"""From bytes to the floats that a model takes, and back."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from visionrig.augment.tensors import to_device
from visionrig.errors import UserError

_CACHED_VALUES = 1 << 19  # floats that a CPU's cache holds through all four passes


class Normalize:
    """`(pixel / 255 * scale - mean) / std`, after reversing the channels if `bgr`.

    A single mean or std serves for all channels.
    """

    def __init__(
        self,
        mean: float | Sequence[float],
        std: PositiveFloat | Sequence[PositiveFloat],
        scale: PositiveFloat = 1.0,
        bgr: bool = False,
    ) -> None:
        self.mean = tuple(np.atleast_1d(mean).tolist())
        self.std = tuple(np.atleast_1d(std).tolist())
        self.scale = scale
        self.bgr = bgr

    def check(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise UserError(
                    f"norm.{name} has {len(values)} values, but the images have {channels} "
                    f"channel{'s' if channels > 1 else ''}. "
                    "Choose another norm, or set channels=1 or channels=3."
                )

    def ends(self, channels: int) -> list[list[float]] | None:
        """What black and white become in each of so many channels, if it is for that many."""
        if {len(self.mean), len(self.std)} - {1, channels}:
            return None
        ends = (np.array([[0], [self.scale]]) - self.mean) / self.std
        return np.broadcast_to(ends, (2, channels)).T.tolist()

    def is_like(self, other: "Normalize") -> bool:
        channels = max(map(len, (self.mean, self.std, other.mean, other.std)))
        ours, theirs = self.ends(channels), other.ends(channels)
        return bool(ours and theirs and self.bgr == other.bgr and np.allclose(ours, theirs, atol=1e-4))

    def __call__(self, images: Tensor) -> Tensor:
        """[N, H, W, C] from 0 to 255 to float32 [N, H, W, C], with the bits that torchvision gives."""
        if self.bgr:
            images = images.flip(-1)
        # Values that fill a whole image vectorise, where broadcasting over three channels would not.
        shape = images.shape[1:]
        result = torch.empty(images.shape, dtype=torch.float32, device=images.device)
        mean, std = _filling(self.mean, shape, images.device), _filling(self.std, shape, images.device)
        at_once = max(1, _CACHED_VALUES // shape.numel() if images.is_cpu else len(images))
        for start in range(0, len(images), at_once):
            piece = slice(start, start + at_once)
            result[piece].copy_(images[piece]).mul_(self.scale / 255).sub_(mean).div_(std)
        return result

    def inverse(self, images: Tensor) -> Tensor:
        """Normalised [..., C, H, W] (an image, a batch or a clip) back to RGB from 0 to 1."""
        mean, std = (
            _filling(values, (len(values),), images.device).to(images.dtype)[:, None, None]
            for values in (self.mean, self.std)
        )
        restored = ((images * std + mean) / self.scale).clamp(0, 1)
        return restored.flip(-3) if self.bgr else restored


@lru_cache(maxsize=8)
def _filling(values: tuple[float, ...], shape: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return to_device(torch.tensor(values, dtype=torch.float32), device).expand(shape).contiguous()
