"""Fitting a linear head to features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FIT_STEPS = 60


def fit_head(
    head: nn.Linear,
    features: Tensor,
    labels: Tensor,
    decay: float,
    label_smoothing: float = 0.0,
    class_weights: Tensor | None = None,
) -> None:
    """Logistic regression by L-BFGS. The features are scaled, so that one `decay` suits any backbone."""
    centre = features.mean(0) if head.bias is not None else torch.zeros(head.in_features)
    features = features - centre
    scale = features.square().mean().sqrt().clamp(min=1e-12)
    features /= scale
    weight = torch.zeros(head.weight.shape, requires_grad=True)
    bias = torch.zeros(head.out_features, requires_grad=head.bias is not None)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_FIT_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(features, weight, bias)
        value = functional.cross_entropy(logits, labels, class_weights, label_smoothing=label_smoothing)
        value = value + decay / 2 * weight.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    with torch.no_grad():
        head.weight.copy_(weight / scale)
        if head.bias is not None:
            head.bias.copy_(bias - weight @ centre / scale)
