"""Momentum whose updates are made nearly orthogonal (Keller Jordan et al.).

torch's own Muon takes two-dimensional parameters only, so it can train neither filters nor a whole model.
On a GPU, a small model's step takes as long as launching its kernels, so each call here serves many tensors.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from visionrig.private_apis import for_each

_QUINTIC = 3.4445, -4.7750, 2.0315  # Muon's coefficients: steep at zero, and about 1 thereafter
_MOST_STACKED = 1 << 23  # values, with their padding, that a GPU iterates on in about the time of a launch

Group = dict[str, Any]
# The numbers of the updates that are orthogonalised together, and what does that.
Plan = list[tuple[list[int], Callable[[Sequence[Tensor], int], list[Tensor]]]]


def orthogonalize(matrix: Tensor, iterations: int) -> Tensor:
    """A matrix, or a stack of them, with the singular values pushed towards 1 by Newton–Schulz iteration."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize(matrix.mT, iterations).mT
    a, b, c = _QUINTIC
    add_product = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    x = matrix / (torch.linalg.matrix_norm(matrix, keepdim=True) + 1e-7)
    for _ in range(iterations):
        gram = x @ x.mT if x.ndim == 2 else x.bmm(x.mT)
        x = add_product(x, add_product(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _as_matrix(update: Tensor) -> Tensor:
    """The order of the columns makes no difference, and channels last is how filters usually lie."""
    return update.movedim(1, -1).flatten(1)


def _as_update(matrix: Tensor, like: Tensor) -> Tensor:
    return matrix.unflatten(1, (*like.shape[2:], like.shape[1])).movedim(-1, 1)


def _sides(update: Tensor) -> tuple[int, int]:
    """Of its matrix, the shorter first."""
    rows = len(update)
    columns = update.numel() // rows
    return min(rows, columns), max(rows, columns)


def _stack_shape(updates: Sequence[Tensor]) -> torch.Size:
    return torch.Size([len(updates), *map(max, zip(*map(_sides, updates), strict=True))])


class _Stack:
    """Matrices of different shapes in one tensor. Their padding is zero, and the iteration keeps it so."""

    def __init__(self, updates: Sequence[Tensor], dtype: torch.dtype) -> None:
        self.values = torch.zeros(_stack_shape(updates), dtype=dtype, device=updates[0].device)
        self.places = []
        for layer, update in zip(self.values, updates, strict=True):
            short, long = _sides(update)
            matrix = layer[:short, :long]
            self.places.append(_as_update(matrix if len(update) == short else matrix.mT, update))

    def __call__(self, updates: Sequence[Tensor], iterations: int) -> list[Tensor]:
        """The results last until the next call."""
        for_each("copy_", self.places, updates)
        self.values.copy_(orthogonalize(self.values, iterations))
        return self.places


def _one_by_one(dtype: torch.dtype, updates: Sequence[Tensor], iterations: int) -> list[Tensor]:
    return [_as_update(orthogonalize(_as_matrix(own).to(dtype), iterations), own) for own in updates]


def _plan(updates: Sequence[Tensor], dtype: torch.dtype) -> Plan:
    """A CPU would only lose time on a stack's padding."""
    room = 0 if updates[0].is_cpu else _MOST_STACKED
    shares: list[dict[int, Tensor]] = []
    for number, update in sorted(enumerate(updates), key=lambda pair: _sides(pair[1])):
        if not shares or _stack_shape([*shares[-1].values(), update]).numel() > room:
            shares.append({})
        shares[-1][number] = update
    return [
        (list(share), _Stack([*share.values()], dtype) if len(share) > 1 else partial(_one_by_one, dtype))
        for share in shares
    ]


class _Orthogonalizing(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                self._update(parameters, [parameter.grad for parameter in parameters], group)

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], group: Group) -> None:
        raise NotImplementedError

    def _buffers(self, name: str, parameters: Sequence[Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                first = torch.zeros(()) if name == "step" else torch.zeros_like(parameter)
                self.state[parameter][name] = first
        return [self.state[parameter][name] for parameter in parameters]

    @cached_property
    def _plans(self) -> dict[tuple[torch.Size, ...], Plan]:
        return {}

    def _orthogonalize(self, updates: Sequence[Tensor], iterations: int, bf16: bool) -> list[Tensor]:
        shapes = tuple(update.shape for update in updates)
        if shapes not in self._plans:
            self._plans[shapes] = _plan(updates, torch.bfloat16 if bf16 else updates[0].dtype)
        results: dict[int, Tensor] = {}
        for numbers, work in self._plans[shapes]:
            found = work([updates[number] for number in numbers], iterations)
            results.update(zip(numbers, found, strict=True))
        return [results[number] for number in range(len(updates))]


class Muon(_Orthogonalizing):
    """A group with no `iterations` gets plain Nesterov SGD."""

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], group: Group) -> None:
        velocities = self._buffers("momentum_buffer", parameters)
        if not group["iterations"]:
            settings = {name: group[name] for name in ("lr", "momentum", "weight_decay")}
            fixed: dict[str, Any] = {"nesterov": True, "dampening": 0.0, "maximize": False, "foreach": False}
            sgd(parameters, gradients, [*velocities], fused=not parameters[0].is_cpu, **settings, **fixed)
            return
        updates = for_each("add", gradients, parameters, alpha=group["weight_decay"])
        for_each("mul_", velocities, group["momentum"])
        for_each("add_", velocities, updates)
        for_each("add_", updates, velocities, alpha=group["momentum"])
        if group["renormalize"]:
            norms = for_each("clamp_min", for_each("norm", parameters), 1e-7)
            scales = for_each("reciprocal", norms)
            for_each("mul_", scales, [len(parameter) ** 0.5 for parameter in parameters])
            for_each("mul_", parameters, scales)
        updates = self._orthogonalize(updates, group["iterations"], group["bf16"])
        for_each("sub_", parameters, updates, alpha=group["lr"])


class MuonAdamW(_Orthogonalizing):
    """Muon's updates are scaled to the size that AdamW's usually have (Liu et al., 2025)."""

    def __init__(self, groups: list[Group], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas})

    def _update(self, parameters: list[Tensor], gradients: list[Tensor], group: Group) -> None:
        first, second = group["betas"]
        steps = self._buffers("step", parameters)
        for_each("add_", steps, 1)
        means = self._buffers("mean", parameters)
        for_each("lerp_", means, gradients, 1 - first)
        if group["orthogonal"]:
            sizes = [0.2 * _sides(mean)[1] ** 0.5 for mean in means]
            updates = for_each("mul", self._orthogonalize(means, 5, group["bf16"]), sizes)
        else:
            counts = list(map(int, steps))
            squares = self._buffers("square", parameters)
            for_each("lerp_", squares, for_each("mul", gradients, gradients), 1 - second)
            roots = for_each("sqrt", for_each("div", squares, [1 - second**count for count in counts]))
            updates = for_each("div", means, [1 - first**count for count in counts])
            for_each("div_", updates, for_each("add", roots, 1e-8))
        for_each("mul_", parameters, 1 - group["lr"] * group["weight_decay"])
        for_each("sub_", parameters, updates, alpha=group["lr"])
