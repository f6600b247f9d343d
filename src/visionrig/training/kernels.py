"""Steering torch round the kernels that give a wrong, a rough or an unrepeatable result."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import MultiScaleRoIAlign

from visionrig.models import TorchvisionSegmenter
from visionrig.private_apis import set_deterministic_algorithms
from visionrig.randomness import determinism

_NEED_CHANNELS_FIRST = nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d, nn.AvgPool2d


def guard_kernels(model: nn.Module, device_type: str) -> None:
    for layer in model.modules():
        if device_type == "cpu" and isinstance(layer, nn.Conv2d):
            if layer.stride[1] > 1 and layer.padding_mode == "zeros":
                layer.register_forward_pre_hook(_widen_narrow_maps)
        elif device_type == "mps" and isinstance(layer, _NEED_CHANNELS_FIRST):
            layer.register_forward_pre_hook(_make_contiguous)
        elif device_type == "cuda" and isinstance(layer, MultiScaleRoIAlign):
            layer.forward = partial(_pool_regions, layer)


def _widen_narrow_maps(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """In bf16, torch's CPU kernel leaves garbage in the weight gradient of a strided convolution on a map
    one pixel wide, as a ResNet makes of small images. A column of zeros avoids that, and changes no output.
    """
    reach = layer.dilation[1] * (layer.kernel_size[1] - 1)
    if inputs[0].shape[-1] == 1 and 0 < reach == 2 * layer.padding[1] and torch.is_autocast_enabled("cpu"):
        return nn.functional.pad(inputs[0], (0, 1)), *inputs[1:]
    return None


def _make_contiguous(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """On MPS, batch norm's gradients are wrong for channels-last maps (pytorch#175189).

    Each layer sees to its own input, because a model may change the layout between two of them.
    """
    return inputs[0].contiguous(), *inputs[1:]


def _pool_regions(pool: MultiScaleRoIAlign, *inputs: Any) -> Tensor:
    """Deterministic mode swaps in a Python `roi_align` that takes gigabytes (vision#8168).

    Only the native kernel's gradient fails to repeat, so it serves whenever there is no gradient.
    """
    with nullcontext() if torch.is_grad_enabled() else determinism(False):
        return type(pool).forward(pool, *inputs)


def cost_of_determinism(model: nn.Module, device: torch.device) -> str | None:
    """What deterministic mode makes much dearer in this model's training on this device, if anything."""
    for layer in model.modules():
        if isinstance(layer, TorchvisionSegmenter) and device.type != "cpu":
            return "its bilinear upsampling runs as Python code, which allocates about 11 times the memory"
        if isinstance(layer, MultiScaleRoIAlign) and device.type == "cuda":
            return "its roi_align runs as Python code, which needs far more memory and is compiled first"
    return None


def make_attention_repeat(loss: Tensor) -> bool:
    """Attention has a repeatable backward pass on a GPU, but takes it only in the mode in which every kernel
    that has none is an error. So that mode is on for attention alone. Returns whether the loss has any.
    """
    nodes: set[Any] = set()
    waiting: list[Any] = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    attention = [node for node in nodes if node.name().startswith("ScaledDotProduct")]
    for node in attention:
        node.register_prehook(lambda *_: set_deterministic_algorithms(True, warn_only=False))
        node.register_hook(lambda *_: set_deterministic_algorithms(True))
    return bool(attention)
