"""What the detection task needs of a model, and how a model with torchvision's conventions gives it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection.rpn import RegionProposalNetwork

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.models.layers import Computed
from visionrig.models.torchvision_batches import detect_all
from visionrig.private_apis import proposal_limits


@runtime_checkable
class Detector(Protocol):
    """Images are normalised [N, C, H, W], boxes are in their pixels, and classes count from 0.

    `trainer.compile` compiles only the model's own call, so `compute_losses` should go through that.
    """

    learns: Collection[str]  # kinds of target

    def allow_boxes(self, count: int) -> None:
        """Raise any limit on an image's boxes as far as `count` needs."""

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms whose sum is minimised, by the names under which they are logged."""

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        """For each limit on the overlap of two boxes of a class, each image's boxes, the surest first."""

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        """The backbone's feature maps."""

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        """A module from a batch to a row of `detections.COLUMNS` for each box, and any details after that."""


def as_detector(model: nn.Module) -> Detector:
    return model if isinstance(model, Detector) else TorchvisionAdapter(model)


def count_classes_of(model: nn.Module) -> int | None:
    """How many a torchvision detector's head has outputs for, with the background."""
    for name, part in model.named_modules():
        if name.endswith("box_predictor.cls_score") and isinstance(part, nn.Linear):
            return part.out_features
        if name.endswith("classification_head"):
            return getattr(part, "num_classes", None) or getattr(part, "num_columns", None)
    return None


class TorchvisionAdapter:
    """Class 0 is the background. Training returns a dict of losses, and evaluation a dict for each image.

    It leaves the model's own normalising and resizing on. `torchvision_detectors.py` switches them off.
    """

    learns: Collection[str] = ("boxes",)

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

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images
        dicts = [
            {"boxes": on_device(target.boxes, images), "labels": on_device(target.labels + 1, images)}
            for target in batch.targets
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
        """The model's own call stays, as it may prepare the images for the detector within."""
        net = next(part for part in self.model.modules() if hasattr(part, "transform"))

        def call(model: nn.Module, images: Tensor) -> Tensor:
            with _attributes_set(net, forward=partial(detect_all, net, confidence, overlap)):
                return model(images)

        return Computed(self.model, call)


def _as_boxes(found: dict[str, Tensor]) -> Boxes:
    boxes, labels, scores = (found[name].cpu().numpy() for name in ("boxes", "labels", "scores"))
    return Boxes(boxes, labels - 1, scores).only(labels > 0)


@contextmanager
def _attributes_set(owner: object, **values: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    vars(owner).update(values)
    try:
        yield
    finally:
        vars(owner).update(before)
