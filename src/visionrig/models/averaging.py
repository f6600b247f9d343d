"""One answer from several, of an ensemble's members or of an image's views. All of it can be exported."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from visionrig.models.detections import BLANKS, after_blanks
from visionrig.private_apis import assume_some

Averaging = Literal["none", "flip", "shift", "flip_shift"]


def other_views(images: Tensor, averaging: Averaging) -> Iterator[Tensor]:
    """Mirrored, or moved diagonally by 1/32 of the side, or both."""
    height, width = images.shape[2:]
    step = max(1, round(min(height, width) / 32))
    views = [images]
    if "shift" in averaging:
        padded = functional.pad(images, [step] * 4, mode="replicate")
        views += [padded[..., y : y + height, x : x + width] for y, x in product((0, 2 * step), repeat=2)]
    yield from views[1:]
    if "flip" in averaging:
        yield from (view.flip(-1) for view in views)


def mean(values: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(values)).mean(0)


def mean_of_softmaxes(logits: Sequence[Tensor]) -> Tensor:
    """Logits whose softmax along axis 1 is the mean of these logits' own."""
    if len(logits) == 1:
        return logits[0]
    return torch.stack([own.log_softmax(1) for own in logits]).logsumexp(0)


def mean_of_sigmoids(logits: Sequence[Tensor]) -> Tensor:
    """Logits whose sigmoid is the mean of these logits' own."""
    stacked = torch.stack(list(logits))
    return functional.logsigmoid(stacked).logsumexp(0) - functional.logsigmoid(-stacked).logsumexp(0)


def fuse_boxes(members: Sequence[Tensor], confidence: float, overlap: float) -> tuple[Tensor, Tensor]:
    """Weighted box fusion (Solovyev et al., 2021) of rows of `detections.COLUMNS`, the surest first.

    An object's confidence is the mean of the members', and 0 for any that has missed it. The second result
    says where each object's surest box is among all the members' rows.
    """
    numbered = [functional.pad(rows, (0, 1), value=number) for number, rows in enumerate(members)]
    rows = after_blanks(torch.cat(numbered))  # With those, no maximum below is one of nothing.
    boxes, scores = rows[:, :4], rows[:, 4]
    apart = boxes + rows[:, 5:7].repeat(1, 2) * (boxes.max() + 1)  # classes along x, and images along y
    leaders = ops.nms(apart, scores, overlap)
    assume_some(leaders)
    owners = box_overlaps(apart[leaders, None], apart[None]).argmax(0)
    votes = (owners == torch.arange(leaders.shape[0])[:, None]) * scores
    confidences = mean([(votes * (rows[:, 7] == number)).amax(1) for number in range(len(members))])
    fused = votes @ boxes / votes.sum(1, keepdim=True).clamp(min=1e-12)
    order = confidences.argsort(descending=True)
    kept = order[confidences[order] > confidence]
    return torch.cat([fused, confidences[:, None], rows[leaders, 5:7]], dim=1)[kept], leaders[kept] - BLANKS


def box_overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """The IoU of two […, 4] that broadcast. torchvision's own cannot be traced for an unknown number."""

    def area(starts: Tensor, ends: Tensor) -> Tensor:
        return (ends - starts).clamp(min=0).prod(-1)

    starts = torch.maximum(boxes[..., :2], others[..., :2])
    ends = torch.minimum(boxes[..., 2:], others[..., 2:])
    shared = area(starts, ends)
    both = area(boxes[..., :2], boxes[..., 2:]) + area(others[..., :2], others[..., 2:])
    return shared / (both - shared).clamp(min=1e-12)
