"""Running averages of a module's weights."""

import torch
from torch import nn


@torch.no_grad()
def move_towards(averaged: nn.Module, current: nn.Module, share: float) -> None:
    """Parameters and buffers alike. Counters are copied."""
    old, new = ([*module.parameters(), *module.buffers()] for module in (averaged, current))
    floats = ([each for each in tensors if each.is_floating_point()] for tensors in (old, new))
    torch._foreach_lerp_(*floats, share)  # type: ignore[call-overload]
    for target, source in zip(old, new, strict=True):
        if not target.is_floating_point():
            target.copy_(source)
