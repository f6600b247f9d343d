"""From a detector's scores and boxes to its answers, for whole batches and in steps that can be exported."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision import ops

from visionrig.data.targets.boxes import Boxes
from visionrig.private_apis import assume_few

# A row has these, and then the number of the place or the query that has given it.
COLUMNS = "left", "top", "right", "bottom", "confidence", "class", "image"
BLANKS = 2


@dataclass(frozen=True, kw_only=True)
class Detailed(Boxes):
    details: np.ndarray  # what an `ObjectHead` has made of each object


def best_candidates(scores: Tensor, boxes: Tensor, count: int) -> Tensor:
    """[N, count, 7] of the surest pairs of a place and a class, as rows that lack the image's number.

    `scores` are [N, places, classes], and `boxes` [N, places, 4].
    """
    _, places, classes = scores.shape
    scores, best = scores.flatten(1).topk(min(count, places * classes))
    boxes = boxes.gather(1, (best // classes)[..., None].expand(-1, -1, 4))
    columns = torch.stack([scores, (best % classes).float(), (best // classes).float()], 2)
    return torch.cat([boxes, columns], 2)


def in_rows(candidates: Tensor) -> Tensor:
    """All the images' candidates in one table, each with its image's number."""
    numbers = torch.arange(candidates.shape[0]).float()[:, None, None].expand(-1, candidates.shape[1], 1)
    return torch.cat([candidates[..., :6], numbers, candidates[..., 6:]], dim=2).flatten(0, 1)


def thin_out(rows: Tensor, images: int, confidence: float, overlap: float, side: int, most: int) -> Tensor:
    """The rows that non-maximum suppression leaves, the surest first, and no more than `most` of an image."""
    rows = rows[(rows[:, 4] > confidence) & (rows[:, 2] > rows[:, 0]) & (rows[:, 3] > rows[:, 1])]
    # Each class lies apart along x, and each image along y. torchvision's own way cannot be traced.
    rows = rows[ops.nms(rows[:, :4] + rows[:, 5:7].repeat(1, 2) * (side + 1), rows[:, 4], overlap)]
    is_own = rows[:, 6:7] == torch.arange(images).float()
    return rows[(is_own.cumsum(0) * is_own).sum(1) <= most]


def after_blanks(rows: Tensor) -> Tensor:
    """With `BLANKS` rows in front. A convolution can be traced only for a batch that has at least two."""
    assume_few(rows)
    return torch.cat([rows.new_zeros(BLANKS, rows.shape[1]), rows])


def as_boxes(rows: Tensor) -> Boxes:
    table = rows.numpy()
    return Boxes(table[:, :4], table[:, 5].astype(int), table[:, 4])


def as_rows(found: Boxes, image: int = 0) -> Tensor:
    columns = found.boxes, np.asarray(found.scores), found.labels, np.full(len(found.boxes), image)
    return torch.from_numpy(np.column_stack(columns).astype(np.float32))
