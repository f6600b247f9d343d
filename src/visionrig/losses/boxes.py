"""What a dense detector learns: which places answer for which object, and how far off their answers are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visionrig.augment.tensors import on_device
from visionrig.data.targets.boxes import Boxes

_PLACES = 10  # that may answer for one object
_SCORE_POWER = 0.5
_OVERLAP_POWER = 4  # TOOD's 6 leaves a short run too few places to learn from.
_BOX_WEIGHT = 5
_LEAST_SIDE = 4  # pixels. An edge's error counts as a share of its box's side, or of this.


class Assignment(NamedTuple):
    """[N, places] each."""

    objects: Tensor  # the number, in its image, of the object that a place answers for
    quality: Tensor  # how well it does so, from 0 to 1; it is 0 for the background


def pad_targets(targets: Sequence[Boxes], like: Tensor) -> tuple[Tensor, Tensor]:
    """[N, K, 4] boxes and [N, K] classes. The padding has the class −1."""
    most = max(1, *(len(target.boxes) for target in targets))
    boxes = np.zeros((len(targets), most, 4), np.float32)
    labels = np.full((len(targets), most), -1)
    for number, target in enumerate(targets):
        boxes[number, : len(target.boxes)] = target.boxes
        labels[number, : len(target.boxes)] = target.labels
    return on_device(boxes, like), on_device(labels, like)


@torch.no_grad()
def assign(
    logits: Tensor, guesses: Tensor, points: Tensor, reach: float, boxes: Tensor, labels: Tensor
) -> Assignment:
    """An object goes to the places in it that already answer best (TOOD; Feng et al., 2021).

    A place within `reach` of an object's middle counts as inside, so that a tiny object has some too.
    """
    left, top, right, bottom = boxes[..., None].unbind(2)
    x, y = points.T
    is_inside = (labels >= 0)[..., None]
    for place, low, high in ((x, left, right), (y, top, bottom)):
        is_inside = is_inside & ((place - (low + high) / 2).abs() <= ((high - low) / 2).clamp(min=reach))
    overlaps = _overlaps(boxes, guesses).clamp(min=1e-3) * is_inside
    scores = logits.sigmoid().mT.gather(1, labels.clamp(min=0)[..., None].expand_as(overlaps))
    alignment = scores.clamp(min=1e-6) ** _SCORE_POWER * overlaps**_OVERLAP_POWER
    is_chosen = is_inside & (alignment >= alignment.topk(min(_PLACES, len(points))).values[..., -1:])
    # A place that several objects have chosen answers for the one that it overlaps most.
    objects = (overlaps * is_chosen).argmax(1)
    is_chosen &= objects[:, None] == torch.arange(boxes.shape[1], device=objects.device)[:, None]
    alignment = alignment * is_chosen
    best_overlap = (overlaps * is_chosen).amax(2, keepdim=True)
    quality = alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30) * best_overlap
    return Assignment(objects, quality.amax(1))


def _overlaps(boxes: Tensor, guesses: Tensor) -> Tensor:
    """[N, K, places] of each box's IoU with each guess in its image."""
    left, top, right, bottom = boxes[..., None].unbind(2)
    x1, y1, x2, y2 = guesses.mT.contiguous()[:, :, None].unbind(1)
    width = (right.minimum(x2) - left.maximum(x1)).clamp_(min=0)
    shared = width.mul_((bottom.minimum(y2) - top.maximum(y1)).clamp_(min=0))
    return shared / ((right - left) * (bottom - top) + ((x2 - x1) * (y2 - y1)).clamp(min=1e-6) - shared)


def box_losses(
    logits: Tensor, guesses: Tensor, boxes: Tensor, labels: Tensor, assignment: Assignment
) -> dict[str, Tensor]:
    """A place's score learns the quality of its box, so that the best box of an object also ranks first."""
    objects, quality = assignment
    is_own = labels.gather(1, objects)[..., None] == torch.arange(logits.shape[2], device=logits.device)
    classes = functional.binary_cross_entropy_with_logits(
        logits, quality[..., None] * is_own, reduction="sum"
    )
    true = boxes.gather(1, objects[..., None].expand_as(guesses))
    sides = (true[..., 2:] - true[..., :2]).clamp(min=_LEAST_SIDE).repeat(1, 1, 2)
    errors = 1 - _generalized_overlaps(guesses, true) + ((guesses - true).abs() / sides).mean(2)
    total = quality.sum().clamp(min=1)
    return {"classes": classes / total, "boxes": _BOX_WEIGHT * (errors * quality).sum() / total}


def _generalized_overlaps(one: Tensor, other: Tensor) -> Tensor:
    """GIoU (Rezatofighi et al., 2019). torchvision's picks by a mask, for which it must wait for a GPU."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(-1)
        return width * height

    (low, high), (other_low, other_high) = one.chunk(2, -1), other.chunk(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    hull = area(low.minimum(other_low), high.maximum(other_high)) + 1e-6
    return shared / union - 1 + union / hull
