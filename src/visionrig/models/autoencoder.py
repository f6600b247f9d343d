import math
from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.ranges import Widths


class Autoencoder(nn.Module):
    """A strided convolution for each width, down to `latent` numbers, and the mirror of that back up."""

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        latent: PositiveInt = 32,
        widths: Widths = (32, 64),
        variational: bool = False,
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.variational = variational
        steps = list(pairwise([in_channels, *widths]))
        grid = (widths[-1], *(math.ceil(side / 2 ** len(widths)) for side in image_size))
        self.encoder = nn.Sequential()
        for inputs, outputs in steps:
            self.encoder.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.SiLU()])
        self.encoder.extend([nn.Flatten(), nn.Linear(math.prod(grid), latent * (1 + variational))])
        self.decoder = nn.Sequential(nn.Linear(latent, math.prod(grid)), nn.Unflatten(1, grid))
        for outputs, inputs in reversed(steps):
            # A convolution to four times the channels, shuffled out, is far quicker than a transposed one.
            self.decoder.extend([nn.SiLU(), nn.Conv2d(inputs, 4 * outputs, 3, padding=1), nn.PixelShuffle(2)])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Pixels from 0 to 1, the code, and its log-variance if variational. Only training adds noise."""
        code = self.encoder(images).float()
        log_variance = None
        if self.variational:
            code, log_variance = code.chunk(2, dim=1)
        drawn = code
        if log_variance is not None and self.training:
            drawn = code + torch.randn_like(code) * (log_variance / 2).exp()
        height, width = self.image_size
        return self.decoder(drawn)[..., :height, :width].float().sigmoid(), code, log_variance
