"""The DETR family from Hugging Face's transformers, with the head that has learnt COCO and its own loss."""

import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision import ops

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.targets.boxes import Boxes
from visionrig.models.detections import as_boxes, best_candidates, in_rows, thin_out
from visionrig.models.layers import Computed
from visionrig.models.pretrained import LibraryModel, grey_as_rgb, take_bands
from visionrig.system.console import log

DETR_FAMILY = "detr", "conditional_detr", "deformable_detr", "rt_detr", "rt_detr_v2", "d_fine"
_BY_CLASS = re.compile(r"(class_labels_classifier|class_embed|enc_score_head)(\.\d+)?$")
# Some of the weights have Pascal VOC's names for COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


class TransformersDetector(LibraryModel):
    """A class that the weights know keeps its output, and any other gets a new one beside those."""

    learns = ("boxes",)
    net: Any

    def __init__(
        self, net: Any, pretrained: bool, freeze: bool | float, in_channels: int, class_names: Sequence[str]
    ) -> None:
        known = {_spelling(label): number for number, label in net.config.id2label.items()}
        keys = list(map(_spelling, class_names))
        is_new = [key not in known or keys.index(key) < number for number, key in enumerate(keys)]
        fresh = iter(range(net.config.num_labels, net.config.num_labels + sum(is_new)))
        self.outputs = [next(fresh) if new else known[key] for key, new in zip(keys, is_new, strict=True)]
        self.knows_classes = pretrained and not any(is_new)
        self._known = net.config.num_labels
        _add_classes(net, sum(is_new))
        take_bands(net.model.backbone, in_channels)
        super().__init__(net.float(), pretrained, freeze)

    def get_classifier(self) -> tuple[nn.Module, ...]:
        return tuple(_layers_by_class(self.net))

    def carry_over(self, earlier: Tensor, own: Tensor) -> Tensor:
        """A class layer of a run with other classes still has those that the weights know."""
        classes = self.net.config.num_labels
        return _regrow(earlier, self._known, classes - self._known, len(own) - classes)

    def head_layers(self) -> set[nn.Module]:
        """`freeze` is about the convolutional backbone alone."""
        return set(self.net.modules()) - set(self.net.model.backbone.modules())

    def train(self, mode: bool = True) -> Any:
        nn.Module.train(self, mode)
        for layer in self._frozen_layers():
            layer.training = False
        return self

    def forward(self, images: Tensor, **more: Any) -> Any:
        return self.net(grey_as_rgb(images), **more)

    def allow_boxes(self, count: int) -> None:
        log.warning(
            f"Some images have over 100 objects, and this model gives at most {self.net.config.num_queries}."
        )

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images
        is_real = np.zeros((len(images), *images.shape[2:]), np.int64)
        labels = []
        for own, target, place in zip(is_real, batch.targets, batch.placements, strict=True):
            own[: place.shape[0], : place.shape[1]] = 1
            corners = on_device(target.boxes / np.tile(np.array(place.shape[::-1], np.float32), 2), images)
            classes = on_device(np.take(self.outputs, target.labels), images)
            labels.append({"boxes": ops.box_convert(corners, "xyxy", "cxcywh"), "class_labels": classes})
        with patch.object(nn.functional, "cross_entropy", _flat_cross_entropy):
            return {"matching": self(images, pixel_mask=on_device(is_real, images), labels=labels).loss}

    def _candidates(self, images: Tensor) -> Tensor:
        """With an output for "no object", a query names one class. Otherwise each class has its own score."""
        outputs = self(images)
        logits = outputs.logits.float()
        scores = logits.sigmoid()
        if logits.shape[2] > self.net.config.num_labels:
            scores = logits.softmax(2)[..., :-1]
            scores = scores * (scores == scores.amax(2, keepdim=True))
        corners = ops.box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy").clamp(0, 1)
        x, y = corners.unflatten(2, (2, 2)).unbind(3)
        boxes = torch.stack([x * images.shape[3], y * images.shape[2]], dim=3).flatten(2)
        return best_candidates(scores[..., self.outputs], boxes, logits.shape[1])

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        candidates = self._candidates(images).cpu()
        thin = partial(_thin_out, side=max(images.shape[2:]), confidence=confidence)
        return [[as_boxes(thin(own[None], overlap=overlap)) for own in candidates] for overlap in overlaps]

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        heard: list[Any] = []
        with self.net.model.backbone.register_forward_hook(lambda _, inputs, maps: heard.append(maps)):
            self(images)
        return [maps for maps, _ in heard[0]]

    def _detect_all(self, images: Tensor, confidence: float, overlap: float) -> Tensor:
        # Their code takes the `len` of a batch, which would fix its size. Its `shape` does not.
        with patch.object(sys.modules[type(self.net).__module__], "len", _length, create=True):
            candidates = self._candidates(images)
        return _thin_out(candidates, max(images.shape[2:]), confidence, overlap)

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        detect = partial(TransformersDetector._detect_all, confidence=confidence, overlap=overlap)
        return Computed(self, detect)


def _flat_cross_entropy(logits: Tensor, labels: Tensor, *more: Any, **options: Any) -> Tensor:
    """DETR gives [N, classes, queries], for which CUDA's kernel does not repeat. That for rows does."""
    return cross_entropy(logits.movedim(1, -1).flatten(0, -2), labels.flatten(), *more, **options)


def _length(value: Any) -> int:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _thin_out(candidates: Tensor, side: int, confidence: float, overlap: float) -> Tensor:
    images, count, _ = candidates.shape
    return thin_out(in_rows(candidates), images, confidence, overlap, side, count)[:, :7]


def _spelling(name: str) -> str:
    letters = re.sub(r"[\s_-]", "", name.lower())
    return _SYNONYMS.get(letters, letters)


def _layers_by_class(net: nn.Module) -> list[Any]:
    layers = (part for name, part in net.named_modules() if _BY_CLASS.search(name))
    return [layer for layer in layers if isinstance(layer, nn.Linear | nn.Embedding)]


def _regrow(rows: Tensor, known: int, new: int, others: int) -> Tensor:
    """A new class starts as the mean of the known ones. The `others`, for "no object", stay the last."""
    added = rows[:known].mean(0).expand(new, *rows.shape[1:])
    return torch.cat([rows[:known], added, rows[len(rows) - others :]])


def _add_classes(net: Any, count: int) -> None:
    known = net.config.num_labels
    for layer in _layers_by_class(net):
        for name, parameter in list(layer.named_parameters()):
            rows = _regrow(parameter.detach(), known, count, len(parameter) - known)
            setattr(layer, name, nn.Parameter(rows))
        if isinstance(layer, nn.Embedding):
            layer.padding_idx = known + count
    net.config.id2label = net.config.id2label | {known + number: f"new {number}" for number in range(count)}
