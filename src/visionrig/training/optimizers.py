"""Optimisers over a whole model. They use torch's fused kernels: one pass for all parameters."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from visionrig.models.head import head_name, heads_of
from visionrig.ranges import BelowOne
from visionrig.tasks import Task
from visionrig.training.muon import Muon, MuonAdamW

Betas = Annotated[Sequence[BelowOne], Field(min_length=2, max_length=2)]
LayerDecay = Annotated[float, Field(gt=0, le=1)] | None


def sgd(
    model: nn.Module,
    lr: PositiveFloat,
    momentum: BelowOne = 0.9,
    nesterov: bool = False,
    weight_decay: NonNegativeFloat = 0.0,
    decay_norms_and_biases: bool = True,
    backbone_lr_scale: NonNegativeFloat = 1.0,
    layer_decay: LayerDecay = None,
) -> torch.optim.SGD:
    groups = _groups(model, lr, weight_decay, decay_norms_and_biases, backbone_lr_scale, layer_decay)
    # Without momentum, Nesterov's method is plain descent.
    optimizer = torch.optim.SGD(groups, lr, momentum, nesterov=nesterov and momentum > 0, fused=True)
    if momentum:  # The fused kernel's own buffers hold garbage if its first step is skipped or partial.
        for parameter in (parameter for group in groups for parameter in group["params"]):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def adam(
    model: nn.Module,
    lr: PositiveFloat,
    betas: Betas = (0.9, 0.999),
    eps: PositiveFloat = 1e-8,
    weight_decay: NonNegativeFloat = 0.0,
    decoupled: bool = False,
    decay_norms_and_biases: bool = True,
    backbone_lr_scale: NonNegativeFloat = 1.0,
    layer_decay: LayerDecay = None,
) -> torch.optim.Adam:
    """With `decoupled` weight decay, this is AdamW."""
    groups = _groups(model, lr, weight_decay, decay_norms_and_biases, backbone_lr_scale, layer_decay)
    kind = torch.optim.AdamW if decoupled else torch.optim.Adam
    return kind(groups, lr, (float(betas[0]), float(betas[1])), eps, fused=True)


def muon(
    model: nn.Module,
    lr: PositiveFloat,
    momentum: BelowOne = 0.8,
    iterations: PositiveInt = 3,
    renormalize: bool = True,
    head_lr: PositiveFloat = 0.1,
    other_lr: PositiveFloat = 0.1,
    other_momentum: BelowOne = 0.85,
    weight_decay: NonNegativeFloat = 0.0,
    decay_norms_and_biases: bool = True,
    precision: str = "fp32",
) -> Muon:
    """Muon on the hidden matrices and filters; Nesterov SGD on the head, the norms and the biases."""
    head = set(_head(model))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rest = {"momentum": other_momentum, "iterations": 0, "renormalize": False, "weight_decay": weight_decay}
    hidden = {"lr": lr, "momentum": momentum, "iterations": iterations, "renormalize": renormalize}
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1 and p not in head], **rest, **hidden},
        {"params": [p for p in trained if p.ndim > 1 and p in head], **rest, "lr": head_lr},
        {"params": [p for p in trained if p.ndim <= 1], **rest, "lr": other_lr},
    ]
    groups[-1]["weight_decay"] *= decay_norms_and_biases
    return Muon([group for group in groups if group["params"]], {"bf16": precision == "bf16"})


def muon_adamw(
    model: nn.Module,
    lr: PositiveFloat,
    betas: Betas = (0.9, 0.95),
    weight_decay: NonNegativeFloat = 0.0,
    backbone_lr_scale: NonNegativeFloat = 1.0,
    layer_decay: LayerDecay = None,
    precision: str = "fp32",
) -> MuonAdamW:
    """Muon on the head's matrices and filters, and AdamW on the rest, at one rate."""
    matrices = {parameter for parameter in _head(model) if parameter.ndim > 1}
    groups = [
        group | {"params": params, "orthogonal": is_matrix, "bf16": precision == "bf16"}
        for group in _groups(model, lr, weight_decay, False, backbone_lr_scale, layer_decay)
        for is_matrix in (True, False)
        if (params := [own for own in group["params"] if (own in matrices) == is_matrix])
    ]
    return MuonAdamW(groups, lr, (float(betas[0]), float(betas[1])))


def _head(model: nn.Module) -> list[nn.Parameter]:
    """The parameters that are not the backbone's: the network's head, and whatever its task adds."""
    network = _network(model)
    in_network = set(network.parameters())
    added = [parameter for parameter in model.parameters() if parameter not in in_network]
    return [*heads_of(network).parameters(), *added]


def _network(model: nn.Module) -> nn.Module:
    return model.model if isinstance(model, Task) else model


def _groups(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    decay_norms_and_biases: bool,
    backbone_lr_scale: float,
    layer_decay: float | None,
) -> list[dict[str, Any]]:
    """Parameters that share their settings. The head's come first, as the first group's rate is logged."""
    head = _head(model)
    in_head = set(head)
    scales = layer_scales(_network(model), layer_decay) if layer_decay else {}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in dict.fromkeys([*head, *model.parameters()]):
        if parameter.requires_grad:
            rate = lr if parameter in in_head else lr * backbone_lr_scale * scales.get(parameter, 1)
            decay = weight_decay if decay_norms_and_biases or parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [{"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in groups.items()]


def layer_scales(model: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """Each layer learns at `decay` times the rate of the next. The head, and whatever is left out, has 1."""
    from timm.optim import param_groups_layer_decay

    # A model that does not name its layers gets timm's fallback, which takes 12 parameters for a layer.
    unnamed = SimpleNamespace(
        named_parameters=model.named_parameters, pretrained_cfg={"classifier": f"{head_name(model)}."}
    )
    net = next((part for part in model.modules() if hasattr(part, "group_matcher")), unnamed)
    groups = param_groups_layer_decay(net, layer_decay=decay)  # type: ignore[arg-type]
    return {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
