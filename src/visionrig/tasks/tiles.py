"""Joining the answers of an image's tiles: maps are blended, and objects that lie in several become one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from visionrig.data.copies.links import first_linked
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.tiled import TiledImage
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.run_lengths import Window
from visionrig.data.tiles import OVERLAP
from visionrig.metrics.overlaps import box_overlaps

_NEAR_EDGE = 0.01  # of a tile's side. A box that ends so near to it may go on beyond.
_SAME = 0.5  # the overlap of two boxes of one object, within what both their tiles show
_SURE = 0.5  # of the confidence of an object's surest box. A less sure one does not shape it.


def blend(image: TiledImage, compute: Callable[[Batch], Sequence[Tensor]]) -> Iterator[tuple[Window, Tensor]]:
    """The image's [C, H, W] maps, piece by piece, from those that `compute` gives for each tile.

    Where tiles overlap, one fades into the next. Only a row of tiles is held at a time.
    """
    height, width = image.size
    tall, wide = np.minimum(image.store.tile, image.size).tolist()
    tops, lefts = (np.unique(starts).tolist() for starts in image.corners.T)
    downs, acrosses = _fades(tops, tall, height), _fades(lefts, wide, width)
    maps = (planes[:, :tall, :wide].cpu() for batch in image.batches() for planes in compute(batch))
    strip = None
    for number, planes in enumerate(maps):
        row, column = divmod(number, len(lefts))
        strip = planes.new_zeros(len(planes), tall, width) if strip is None else strip
        strip[..., lefts[column] : lefts[column] + wide] += planes * (downs[row][:, None] * acrosses[column])
        if column == len(lefts) - 1:
            done = [*tops, height][row + 1] - tops[row]
            for left in range(0, width, wide):
                columns = slice(left, min(left + wide, width))
                yield (slice(tops[row], tops[row] + done), columns), strip[:, :done, columns]
            strip[:, : tall - done] = strip[:, done:].clone()
            strip[:, tall - done :] = 0


def _fades(starts: list[int], length: int, side: int) -> list[Tensor]:
    """Each tile's weights along one axis, which add up to 1. It has no say at an inner edge."""
    inward = torch.minimum(torch.arange(length), torch.arange(length).flip(0)) + 0.5
    weights = (inward / (OVERLAP * length) * 2 - 0.5).clamp(1e-12, 1)
    total = torch.zeros(side)
    for start in starts:
        total[start : start + length] += weights
    return [weights / total[start : start + length] for start in starts]


def join_objects(image: TiledImage, found: Sequence[Boxes]) -> Boxes:
    """`found` has each tile's objects in its own pixels. The result has the surest first.

    An object is as its surest whole box. If every tile has cut it, it is all its pieces together.
    """
    starts = image.corners[:, ::-1]
    frames = np.hstack([starts, starts + image.store.tile[::-1]])
    placed = [own.placed(start, image.size) for own, start in zip(found, starts, strict=True)]
    objects = placed[0].joined(placed[1:])
    tiles = np.repeat(np.arange(len(found)), [len(own.boxes) for own in placed])
    is_inner = ((frames > 0) & (frames < np.tile(image.size[::-1], 2)))[tiles]

    def is_within(sides: np.ndarray, share: float) -> np.ndarray:
        """Of an edge of their tile beyond which the image goes on."""
        depths = (sides - frames[tiles]) * [1, 1, -1, -1] / np.tile(image.store.tile[::-1], 2)
        return ((depths < share) & is_inner).any(1)

    is_cut = is_within(objects.boxes, _NEAR_EDGE)
    # A box that lies wholly in a tile's margin is for the neighbour to judge, which sees more around it.
    is_marginal = is_within(objects.boxes[:, [2, 3, 0, 1]], OVERLAP / 2)
    scores = np.asarray(objects.scores)
    shapes, confidences = [], []
    for members in _group(_link(objects.bare(), tiles, frames), scores):
        sure = members[scores[members] >= _SURE * scores[members[0]]]
        if not is_marginal[sure].all():
            shapes.append(sure if is_cut[sure].all() else sure[~is_cut[sure]][:1])
            confidences.append(scores[members[0]])
    return replace(objects.united(shapes), scores=np.array(confidences, np.float32))


def _group(links: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """The numbers of the boxes that are linked. The surest comes first, in each group and among them."""
    firsts = first_linked(links, len(scores))
    groups = defaultdict(list)
    for number in np.argsort(-scores, kind="stable").tolist():
        groups[firsts[number]].append(number)
    return list(map(np.array, groups.values()))


def _link(objects: Boxes, tiles: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """[links, 2] of boxes that are one object. Between two tiles, a box has the surest partner that fits."""
    firsts = np.searchsorted(tiles, np.arange(len(frames) + 1))
    links = []
    for one, frame in enumerate(frames):
        shared = np.hstack([np.maximum(frame, frames)[:, :2], np.minimum(frame, frames)[:, 2:]])
        for other in np.flatnonzero((shared[:, 2:] > shared[:, :2]).all(1) & (np.arange(len(frames)) > one)):
            low, high = np.tile(shared[other, :2], 2), np.tile(shared[other, 2:], 2)
            ours, theirs = (objects.only(slice(firsts[tile], firsts[tile + 1])) for tile in (one, other))
            ours, theirs = (replace(own, boxes=own.boxes.clip(low, high)) for own in (ours, theirs))
            fits = (box_overlaps(theirs, ours) > _SAME) & (ours.labels[:, None] == theirs.labels)
            for number in np.flatnonzero(fits.any(1)):  # Each tile's boxes come with the surest first.
                if fits[number].any():
                    partner = fits[number].argmax()
                    links.append((firsts[one] + number, firsts[other] + partner))
                    fits[:, partner] = False
    return np.array(links, np.int64).reshape(-1, 2)
