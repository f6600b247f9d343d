"""Changing all of a module's parameters at once: averaging them, and unfreezing them for a while."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from visionrig.private_apis import for_each


@torch.no_grad()
def update_average(averaged: nn.Module, current: nn.Module, share: float) -> None:
    """Parameters and buffers alike. Counters are copied."""
    old, new = ([*module.parameters(), *module.buffers()] for module in (averaged, current))
    starts, ends = ([tensor for tensor in tensors if tensor.is_floating_point()] for tensors in (old, new))
    for_each("lerp_", starts, ends, share)
    for target, source in zip(old, new, strict=True):
        if not target.is_floating_point():
            target.copy_(source)


@contextmanager
def thawed(parameters: Iterable[nn.Parameter]) -> Iterator[None]:
    """Inside, the frozen ones among these need gradients too."""
    frozen = [tensor for tensor in parameters if not tensor.requires_grad and tensor.is_floating_point()]
    for parameter in frozen:
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)
