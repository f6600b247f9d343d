"""Hu et al., "Advancing Spiking Neural Networks towards Deep Residual Learning".

Tensors are [T × N, C, H, W]: with time folded into the batch, a plain batch norm covers both.
"""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from visionrig.models.layers import GlobalAverage, conv

THRESHOLD, DECAY, SURROGATE_WIDTH = 0.5, 0.25, 1.0
_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 104: (3, 8, 32, 8)}
_SMALL_IMAGE = 64  # up to this side, the stem and the first stage keep the resolution


class Neurons(nn.Module):
    """They leak, integrate and fire, and reset on a spike."""

    def __init__(self, time_steps: int) -> None:
        super().__init__()
        self.time_steps = time_steps

    def forward(self, currents: Tensor) -> Tensor:
        kept: Tensor | float = 0.0
        spikes = []
        for current in currents.unflatten(0, (self.time_steps, -1)).unbind():
            membrane = kept + current
            fired = (membrane > THRESHOLD).to(membrane.dtype)
            # Exactly `fired` going forward; going back, the ramp's slope is the rectangular surrogate.
            ramp = ((membrane - THRESHOLD) / SURROGATE_WIDTH).clamp(-0.5, 0.5)
            spikes.append(fired + (ramp - ramp.detach()))
            kept = membrane * (DECAY * (1 - fired))
        return torch.cat(spikes)


class MSResNet(nn.Module):
    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        depth: Literal[18, 34, 104] = 18,
        width: PositiveInt = 64,
        time_steps: PositiveInt = 6,
    ) -> None:
        super().__init__()
        self.time_steps = time_steps
        small = max(image_size) <= _SMALL_IMAGE
        inputs = width
        self.stem = nn.Sequential(conv(in_channels, width, *((3, 1) if small else (7, 2))), _norm(width))
        self.stages = nn.Sequential()
        for stage, blocks in enumerate(_STAGES[depth]):
            for block in range(blocks):
                stride = 1 if block or (small and not stage) else 2
                self.stages.append(_Block(inputs, width << stage, stride, time_steps))
                inputs = width << stage
        self.stages.extend([Neurons(time_steps), GlobalAverage()])
        self.head = nn.Linear(inputs, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        currents = torch.cat([self.stem(images)] * self.time_steps)  # the image is the same at every step
        return self.head(self.stages(currents).unflatten(0, (self.time_steps, -1)).mean(0))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, time_steps: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Neurons(time_steps),
            conv(inputs, outputs, stride=stride),
            _norm(outputs),
            Neurons(time_steps),
            conv(outputs, outputs),
            _norm(outputs, gain=0),
        )
        self.shortcut = nn.Sequential()
        if stride > 1 or inputs != outputs:
            self.shortcut.extend([conv(inputs, outputs, 1, stride), _norm(outputs)])

    def forward(self, membrane: Tensor) -> Tensor:
        return self.body(membrane) + self.shortcut(membrane)


def _norm(channels: int, gain: float = THRESHOLD) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels)
    nn.init.constant_(norm.weight, gain)
    return norm
