"""What the detection task needs of a model, and how a model with torchvision's conventions gives it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection.rpn import RegionProposalNetwork

from visionrig.augment.tensors import on_device
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.private_apis import proposal_limits

EXPORTED_COLUMNS = "left", "top", "right", "bottom", "confidence", "class"


@runtime_checkable
class Detector(Protocol):
    """Images are normalised [N, C, H, W], boxes are in their pixels, and classes count from 0.

    `trainer.compile` compiles only the model's own call, so `compute_losses` should go through that.
    """

    def compute_losses(self, images: Tensor, targets: Sequence[Boxes]) -> dict[str, Tensor]:
        """The terms whose sum is minimised, by the names under which they are logged."""

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        """For each limit on the overlap of two boxes of a class, each image's boxes, the surest first."""

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        """The backbone's feature maps."""

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        """A module from one image to a row of `EXPORTED_COLUMNS` for each box."""


def as_detector(model: nn.Module) -> Detector:
    return model if isinstance(model, Detector) else TorchvisionAdapter(model)


class TorchvisionAdapter:
    """Class 0 is the background. Training returns a dict of losses, and evaluation a dict for each image.

    It leaves the model's own normalising and resizing on. `torchvision_detectors.py` switches them off.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        # This part thresholds the final boxes. A two-stage detector's proposals have their own thresholds.
        filters = (part for part in model.modules() if hasattr(part, "detections_per_img"))
        self._filter: Any = next(filters, None)
        if self._filter is None:
            lacking = [name for name in vars(Detector) if name[0] != "_" and not hasattr(model, name)]
            raise UserError(
                "Detection needs one of torchvision's detectors, as model=fcos or "
                f"model=torchvision_detector. Any other model also needs the methods {', '.join(lacking)}."
            )

    def allow_boxes(self, count: int) -> None:
        """Raise each limit on an image's boxes, and on the candidates for them, as far as `count` needs."""
        for part in self.model.modules():
            for name, least in (("detections_per_img", count), ("topk_candidates", 10 * count)):
                if hasattr(part, name):
                    setattr(part, name, max(getattr(part, name), least))
            if isinstance(part, RegionProposalNetwork):
                for limits in proposal_limits(part):
                    limits.update({mode: max(limit, 3 * count) for mode, limit in limits.items()})

    def compute_losses(self, images: Tensor, targets: Sequence[Boxes]) -> dict[str, Tensor]:
        dicts = [
            {"boxes": on_device(target.boxes, images), "labels": on_device(target.labels + 1, images)}
            for target in targets
        ]
        return {name.removeprefix("loss_"): loss for name, loss in self.model(images, dicts).items()}

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        """The model thins its boxes out for one overlap. For several, it runs once and keeps them all."""
        if len(set(overlaps)) == 1:
            thinned = self._run(images, score_thresh=confidence, nms_thresh=overlaps[0])
            return [list(map(_as_boxes, thinned))] * len(overlaps)
        candidates = self._run(images, score_thresh=confidence, nms_thresh=1.0, detections_per_img=1 << 30)
        return [[self._thin_out(found, overlap) for found in candidates] for overlap in overlaps]

    def _run(self, images: Tensor, **settings: float) -> list[dict[str, Tensor]]:
        with _attributes_set(self._filter, **settings):
            return self.model(images)

    def _thin_out(self, found: dict[str, Tensor], overlap: float) -> Boxes:
        kept = ops.batched_nms(found["boxes"], found["scores"], found["labels"], overlap)
        kept = kept[: self._filter.detections_per_img]
        return _as_boxes({name: values[kept] for name, values in found.items()})

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        backbone: Any = next(part.backbone for part in self.model.modules() if hasattr(part, "backbone"))
        heard: list[Any] = []
        with backbone.register_forward_hook(lambda _, inputs, maps: heard.append(maps)):
            self.model(images)
        return list(heard[0].values()) if isinstance(heard[0], dict) else heard

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        self._filter.score_thresh = confidence
        self._filter.nms_thresh = overlap
        return _Traceable(self.model)


def _as_boxes(found: dict[str, Tensor]) -> Boxes:
    boxes, labels, scores = (found[name].cpu().numpy() for name in ("boxes", "labels", "scores"))
    return Boxes(boxes, labels - 1, scores).only(labels > 0)


class _Traceable(nn.Module):
    takes_batches = False

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector
        for part in detector.modules():
            if isinstance(part, RegionProposalNetwork):
                part.register_forward_hook(_pad_proposals)

    def forward(self, images: Tensor) -> Tensor:
        with _attributes_set(ops.boxes, batched_nms=partial(nms_by_class, max(images.shape[2:]))):
            found: Any = self.detector(images)[0]
        rows = torch.cat([found["boxes"], found["scores"][:, None], found["labels"][:, None].float() - 1], 1)
        return rows[found["labels"] > 0]


def nms_by_class(side: int, boxes: Tensor, scores: Tensor, classes: Tensor, overlap: float) -> Tensor:
    """torchvision's own branches on the number of boxes, which cannot be traced."""
    return ops.nms(boxes + classes[:, None].float() * (side + 1), scores, overlap)


def _pad_proposals(network: RegionProposalNetwork, inputs: object, outputs: Any) -> Any:
    """The second stage can be traced only for a fixed number. It drops the empty boxes that are added."""
    (boxes,), losses = outputs
    count = network.post_nms_top_n()
    return [torch.cat([boxes, boxes.new_zeros(count, 4)]).index_select(0, torch.arange(count))], losses


@contextmanager
def _attributes_set(owner: object, **values: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    vars(owner).update(values)
    try:
        yield
    finally:
        vars(owner).update(before)
