"""A dense detector on a vision transformer. It has one level, at which each place gives scores and a box."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchvision import ops

from visionrig.augment.tensors import channels_first, on_device, to_device
from visionrig.data.loading.batch import Batch
from visionrig.data.targets.boxes import Boxes
from visionrig.losses.boxes import Assignment, assign, box_losses, pad_targets
from visionrig.metrics.detection import MOST_GUESSES
from visionrig.model_names import DINOV2_SMALL
from visionrig.models.averaging import box_overlaps
from visionrig.models.detections import (
    BLANKS,
    Detailed,
    after_blanks,
    as_boxes,
    best_candidates,
    in_rows,
    thin_out,
)
from visionrig.models.layers import Computed
from visionrig.models.object_head import KeypointHead, MaskHead
from visionrig.models.regions import draw_views, paste, regions_around
from visionrig.models.vit import VitBackbone
from visionrig.models.vit_decoder import DenseVit, Widths
from visionrig.ranges import BelowOne, Fraction

_PRIOR = 0.001  # the score of each place before training
_SAME_BOX = 0.7  # an overlap
_CANDIDATES = 10  # for each box that may be kept


class _Guesses(NamedTuple):
    logits: Tensor  # [N, places, classes]
    boxes: Tensor  # [N, places, 4]
    points: Tensor  # [places, 2]
    stride: float
    maps: Tensor  # the decoder's
    mirrored: list[int]  # the axes along which the decoder has seen them mirrored


class VitDetector(DenseVit):
    """If the task's `facts` speak of masks or keypoints, it also has an `ObjectHead` for those."""

    learns = "boxes", "instances", "keypoints"

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        class_names: Sequence[str],
        name: str = DINOV2_SMALL,
        pretrained: bool = True,
        freeze: bool | Fraction = True,
        widths: Widths = (128, 64),
        dropout: BelowOne = 0.3,
        mirror: bool = True,
        facts: Mapping[str, Any] | None = None,
        load_weights: bool = True,
    ) -> None:
        backbone = VitBackbone(name, pretrained, load_weights, in_channels, image_size, freeze)
        super().__init__(backbone, in_channels, 4 + len(class_names), widths, dropout, mirror, class_names)
        self.most_boxes = MOST_GUESSES
        output: Any = self.head.pop("output")
        nn.init.normal_(output.weight, std=0.01)
        nn.init.constant_(output.bias[:4], 1.0)
        nn.init.constant_(output.bias[4:], math.log(_PRIOR))
        if facts and "masks" in facts:
            self.head["objects"] = MaskHead(in_channels, widths[-1])
        if facts and "skeleton" in facts:
            self.head["objects"] = KeypointHead(in_channels, widths[-1], facts)
            self.mirror &= facts["skeleton"]["opposites"] is not None
        self.head["output"] = output  # The last layer is the one that is replaced for other classes.

    def allow_boxes(self, count: int) -> None:
        self.most_boxes = count

    def mirror_outputs(self, outputs: Tensor, axis: int) -> Tensor:
        left, top, right, bottom = outputs[:, :4].flip(axis).split(1, dim=1)
        sides = (left, bottom, right, top) if axis == 2 else (right, top, left, bottom)
        return torch.cat([*sides, super().mirror_outputs(outputs[:, 4:], axis)], dim=1)

    def forward(self, images: Tensor) -> _Guesses:
        outputs, maps, mirrored = self.decode(images)
        (height, width), (rows, columns) = images.shape[2:], outputs.shape[2:]
        xs = (torch.arange(columns, device=images.device) + 0.5) * (width / columns)
        ys = (torch.arange(rows, device=images.device) + 0.5) * (height / rows)
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=2).flatten(0, 1)
        outputs = outputs.permute(0, 2, 3, 1).flatten(1, 2)
        stride = width / columns
        # A side can lie a little behind its place, which may be just outside a tiny object.
        reach = (outputs[..., :4].clamp(max=8).exp() - 0.75) * stride
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=2)
        return _Guesses(outputs[..., 4:], boxes, points, stride, maps, mirrored)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        guesses = self(batch.images)
        boxes, labels = pad_targets(batch.targets, batch.images)
        assignment = assign(
            guesses.logits, guesses.boxes, guesses.points, 0.75 * guesses.stride, boxes, labels
        )
        losses = box_losses(guesses.logits, guesses.boxes, boxes, labels, assignment)
        return losses | self._object_losses(batch, guesses, assignment) if "objects" in self.head else losses

    def _object_losses(self, batch: Batch, guesses: _Guesses, assignment: Assignment) -> dict[str, Tensor]:
        """An object is seen from the place that answers best for its box."""
        head: Any = self.head["objects"]
        most_turn = math.pi if 2 in self._axes else 0  # Images without a top may lie at any angle.
        views = draw_views(
            batch.targets, head.views_per_image * len(batch), guesses.mirrored, most_turn, head.reach
        )
        if not len(views.images):  # The ranks must all have a gradient for each weight.
            return {head.loss_name: 0 * torch.stack([own.sum() for own in head.parameters()]).sum()}
        owners, objects, points = (
            on_device(own, batch.images) for own in (views.images, views.objects, views.points)
        )
        places = (assignment.quality[owners] * (assignment.objects[owners] == objects[:, None])).argmax(1)
        outputs = head(batch.images, guesses.maps.flip(guesses.mirrored), owners, places, points)
        return {head.loss_name: head.compute_loss(outputs, batch.targets, views)}

    def _candidates(self, images: Tensor, guesses: _Guesses) -> Tensor:
        boxes = ops.clip_boxes_to_image(guesses.boxes, (images.shape[2], images.shape[3]))
        return best_candidates(guesses.logits.sigmoid(), boxes, _CANDIDATES * self.most_boxes)

    def _thin_out(self, candidates: Tensor, confidence: float, overlap: float, side: int) -> Tensor:
        """A kept box becomes the weighted mean of those that are nearly the same (Gidaris et al., 2015)."""
        kept = thin_out(in_rows(candidates), candidates.shape[0], confidence, overlap, side, self.most_boxes)
        is_batch = torch.compiler.is_exporting() or len(candidates) > 1
        rivals = candidates[kept[:, 6].long()] if is_batch else candidates
        is_same = box_overlaps(kept[:, None, :4], rivals[..., :4]) > _SAME_BOX
        votes = is_same * (kept[:, 5, None] == rivals[..., 5]) * rivals[..., 4]
        boxes = (votes[..., None] * rivals[..., :4]).sum(1) / votes.sum(1, keepdim=True)
        return torch.cat([boxes, kept[:, 4:]], dim=1)

    def _look(self, images: Tensor, maps: Tensor, rows: Tensor) -> Tensor:
        head: Any = self.head["objects"]
        return head.look(images, maps, after_blanks(rows))[BLANKS:]

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        guesses = self(images)
        candidates = self._candidates(images, guesses).cpu()

        def objects_in(number: int, overlap: float) -> Boxes:
            own = slice(number, number + 1)
            kept = self._thin_out(candidates[own], confidence, overlap, max(images.shape[2:]))
            if "objects" not in self.head:
                return as_boxes(kept)
            details = self._look(images[own], guesses.maps[own], to_device(kept, images.device))
            return Detailed(**vars(as_boxes(kept)), details=details.cpu().numpy())

        return [[objects_in(number, overlap) for number in range(len(images))] for overlap in overlaps]

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        return [channels_first(self.encode(images))]

    def _detect_all(
        self, images: Tensor, confidence: float, overlap: float
    ) -> Tensor | tuple[Tensor, Tensor]:
        guesses = self(images)
        rows = self._thin_out(self._candidates(images, guesses), confidence, overlap, max(images.shape[2:]))
        if "objects" not in self.head:
            return rows[:, :7]
        details = self._look(images, guesses.maps, rows)
        if isinstance(self.head["objects"], MaskHead):
            ys, xs = (torch.arange(side) + 0.5 for side in images.shape[2:])
            details = paste(details, regions_around(rows[:, :4]), xs, ys) > 0
        return rows[:, :7], details

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        return Computed(self, partial(VitDetector._detect_all, confidence=confidence, overlap=overlap))
