"""A dense detector on a vision transformer. It has one level, at which each place gives scores and a box."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import ops

from visionrig.augment.tensors import channels_first
from visionrig.data.targets.boxes import Boxes
from visionrig.losses.boxes import assign, box_losses, pad_targets
from visionrig.metrics.detection import MOST_GUESSES
from visionrig.model_names import DINOV2_SMALL
from visionrig.models.detector import nms_by_class
from visionrig.models.layers import Computed
from visionrig.models.vit import VitBackbone
from visionrig.models.vit_decoder import DenseVit, Widths
from visionrig.ranges import BelowOne, Fraction

_PRIOR = 0.001  # the score of each place before training
_SAME_BOX = 0.7  # an overlap
_CANDIDATES = 10  # for each box that may be kept


class VitDetector(DenseVit):
    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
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
        super().__init__(backbone, in_channels, 4 + num_classes, widths, dropout, mirror)
        self.most_boxes = (facts or {}).get("most_boxes", MOST_GUESSES)
        output: Any = self.head["output"]
        nn.init.normal_(output.weight, std=0.01)
        nn.init.constant_(output.bias[:4], 1.0)
        nn.init.constant_(output.bias[4:], math.log(_PRIOR))

    def mirror_outputs(self, outputs: Tensor, axis: int) -> Tensor:
        left, top, right, bottom, *scores = outputs.flip(axis).split(1, dim=1)
        sides = (left, bottom, right, top) if axis == 2 else (right, top, left, bottom)
        return torch.cat([*sides, *scores], dim=1)

    def _guess(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
        """[N, places, classes] logits, [N, places, 4] boxes, [places, 2] points, and their stride."""
        outputs = self(images)
        (height, width), (rows, columns) = images.shape[2:], outputs.shape[2:]
        xs = (torch.arange(columns, device=images.device) + 0.5) * (width / columns)
        ys = (torch.arange(rows, device=images.device) + 0.5) * (height / rows)
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=2).flatten(0, 1)
        outputs = outputs.permute(0, 2, 3, 1).flatten(1, 2)
        stride = width / columns
        # A side can lie a little behind its place, which may be just outside a tiny object.
        reach = (outputs[..., :4].clamp(max=8).exp() - 0.75) * stride
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=2)
        return outputs[..., 4:], boxes, points, stride

    def compute_losses(self, images: Tensor, targets: Sequence[Boxes]) -> dict[str, Tensor]:
        logits, guesses, points, stride = self._guess(images)
        boxes, labels = pad_targets(targets, images)
        assignment = assign(logits, guesses, points, 0.75 * stride, boxes, labels)
        return box_losses(logits, guesses, boxes, labels, assignment)

    def _candidates(self, images: Tensor) -> Tensor:
        """[N, K, 6] of the surest pairs of a place and a class, as rows of `EXPORTED_COLUMNS`."""
        logits, boxes, _, _ = self._guess(images)
        classes = logits.shape[2]
        logits, best = logits.flatten(1).topk(min(_CANDIDATES * self.most_boxes, logits.shape[1] * classes))
        boxes = boxes.gather(1, (best // classes)[..., None].expand(-1, -1, 4))
        boxes = ops.clip_boxes_to_image(boxes, (images.shape[2], images.shape[3]))
        return torch.cat([boxes, logits.sigmoid()[..., None], (best % classes)[..., None].float()], dim=2)

    def _thin_out(self, rows: Tensor, confidence: float, overlap: float, side: int) -> Tensor:
        """A kept box becomes the weighted mean of those that are nearly the same (Gidaris et al., 2015)."""
        kept = rows[rows[:, 4] > confidence]
        kept = kept[nms_by_class(side, kept[:, :4], kept[:, 4], kept[:, 5], overlap)[: self.most_boxes]]
        is_same = (ops.box_iou(kept[:, :4], rows[:, :4]) > _SAME_BOX) & (kept[:, 5, None] == rows[:, 5])
        votes = is_same * rows[:, 4]
        # A box of no size overlaps nothing, not even itself, and stays as it is.
        total = votes.sum(1, keepdim=True)
        boxes = torch.where(total > 0, votes @ rows[:, :4] / total, kept[:, :4])
        return torch.cat([boxes, kept[:, 4:]], dim=1)

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        def as_boxes(rows: Tensor, overlap: float) -> Boxes:
            kept = self._thin_out(rows, confidence, overlap, max(images.shape[2:])).numpy()
            return Boxes(kept[:, :4], kept[:, 5].astype(int), kept[:, 4])

        candidates = self._candidates(images).cpu()
        return [[as_boxes(rows, overlap) for rows in candidates] for overlap in overlaps]

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        return [channels_first(self.encode(images))]

    def _detect_in_one(self, images: Tensor, confidence: float, overlap: float) -> Tensor:
        return self._thin_out(self._candidates(images)[0], confidence, overlap, max(images.shape[2:]))

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        module = Computed(self, partial(VitDetector._detect_in_one, confidence=confidence, overlap=overlap))
        module.takes_batches = False  # type: ignore[assignment]
        return module
