"""Muon (Keller Jordan et al.): momentum whose updates are made nearly orthogonal.

torch's own takes two-dimensional parameters only, so it can train neither filters nor a whole model.
"""

from typing import Any

import torch
from torch import Tensor

_QUINTIC = 3.4445, -4.7750, 2.0315  # Jordan's coefficients: steep at zero, and about 1 thereafter


def orthogonalized(matrix: Tensor, iterations: int) -> Tensor:
    """The matrix with its singular values pushed towards 1, by Newton–Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T, iterations).T
    a, b, c = _QUINTIC
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(iterations):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """A group with no `iterations` gets plain Nesterov SGD."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        gradient = gradient.add(parameter, alpha=group["weight_decay"])
        velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(gradient)
        update = gradient.add_(velocity, alpha=group["momentum"])
        if group["renormalize"]:
            parameter.mul_(len(parameter) ** 0.5 / parameter.norm().clamp(min=1e-7))
        if group["iterations"]:
            # The order of the columns makes no difference, and channels last is how filters usually lie.
            rows = update.movedim(1, -1)
            matrix = rows.flatten(1).bfloat16() if group["bf16"] else rows.flatten(1)
            update = orthogonalized(matrix, group["iterations"]).reshape(rows.shape).movedim(-1, 1)
        parameter.sub_(update, alpha=group["lr"])
