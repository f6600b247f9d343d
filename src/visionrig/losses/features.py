"""Losses on features: those that make two domains alike, and the triplet loss."""

import torch
from torch import Tensor


def reversed_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, through which the gradient goes back times `-strength` (Ganin et al.)."""
    fixed = features.detach()
    return fixed - strength * (features - fixed)


def coral(source: Tensor, target: Tensor) -> Tensor:
    """The squared distance between two batches' covariances, over 4d² (Sun and Saenko)."""

    def covariance(features: Tensor) -> Tensor:
        centred = features - features.mean(0)
        return centred.T @ centred / max(1, len(features) - 1)

    with torch.autocast(source.device.type, enabled=False):
        return (covariance(source) - covariance(target)).square().mean() / 4


def batch_hard(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """An image's farthest match should be `margin` nearer than its nearest stranger (Hermans et al.)."""
    with torch.autocast(features.device.type, enabled=False):
        if features.is_mps:  # Older torch has no gradient for cdist there (pytorch#183079).
            distances = torch.linalg.vector_norm(features[:, None] - features, dim=2)
        else:
            distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    same = labels[:, None] == labels
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, torch.inf).amin(1)
    return (farthest - nearest + margin).relu().mean()
