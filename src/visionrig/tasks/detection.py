"""A box and a class for each object."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.augment.placement import Placement
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.tiled import TiledImage
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.metrics import detection
from visionrig.metrics.detection import Matches, Measure
from visionrig.models.averaging import fuse_boxes
from visionrig.models.detections import COLUMNS, as_rows
from visionrig.models.detector import Detector, as_detector
from visionrig.ranges import Auto, Fraction
from visionrig.system.console import log
from visionrig.tasks.answers import Answer, list_objects, name_objects
from visionrig.tasks.needs import Needs
from visionrig.tasks.object_page import ObjectPage
from visionrig.tasks.task import SAMPLE, BuiltInTask, Columns, Description, Records, Traits
from visionrig.tasks.tiles import join_objects
from visionrig.viz.samples import Samples

_LIKELY = 0.5  # the confidence that serves if validation has chosen none
_HEARD = 0.25  # of an ensemble's confidence, from which a member's box counts


@dataclass(eq=False, repr=False)
class Detection(BuiltInTask):
    """The metrics go by `scoring_confidence` and `scoring_nms`, and `predict` by `confidence` and `nms`."""

    needs = Needs(targets="boxes")
    traits = Traits(compares_with="boxes")
    only_feeds_model = True
    eval_settings: ClassVar[tuple[str, ...]] = ("scoring_confidence", "scoring_nms")
    predict_settings = export_settings = ("confidence", "nms")
    takes_tiles = True
    answer_name = "boxes"

    classes: Sequence[str]
    confidence: Fraction | Auto = 0.8
    nms: Fraction = 0.4
    scoring_confidence: Fraction = 0.01
    scoring_nms: Fraction = 0.5
    monitor: Literal["map", "ap50"] = "map"
    facts: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self._chooses_confidence = self.confidence == "auto"
        if self._chooses_confidence:
            self.confidence = _LIKELY
        self._has_warned = False
        # By the start of their metrics' names. The first also chooses the confidence, and marks the errors.
        self.measures = {"": Measure()}
        detector = as_detector(model)  # Any other model is refused now.
        if "most_boxes" in self.facts:
            detector.allow_boxes(self.facts["most_boxes"])
        if self.needs.targets not in detector.learns:
            raise UserError(f"This model cannot learn {self.needs.targets}. Use model=vit_detector.")

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """A detector's usual limit on its boxes is raised for a set that has more objects than that."""
        data = feed.as_learnt.data
        rows = np.append(data.rows("train"), data.rows("val")).tolist()
        most = max(len(data.targets[row].boxes) for row in rows)
        return {"most_boxes": 3 * most} if most > detection.MOST_GUESSES else {}

    @property
    def detector(self) -> Detector:
        return as_detector(self.model)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        terms = self.detector.compute_losses(batch)
        losses = {name: loss.float() for name, loss in terms.items()}
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def _detect(self, batch: Batch, confidence: float, *overlaps: float) -> list[list[Boxes]]:
        """For each overlap, each image's boxes in its original pixels."""
        if batch.tiled:
            by_image = [self._detect_in_tiles(image, confidence, overlaps) for image in batch.tiled]
            return list(map(list, zip(*by_image, strict=True)))
        found = self.detector.detect(batch.images, confidence, overlaps)
        return [list(map(self._in_original, images, batch.placements)) for images in found]

    def _detect_in_tiles(
        self, image: TiledImage, confidence: float, overlaps: Sequence[float]
    ) -> list[Boxes]:
        batches = [self._detect(tiles, confidence, *overlaps) for tiles in image.batches()]
        return [join_objects(image, list(chain.from_iterable(own))) for own in zip(*batches, strict=True)]

    def _in_original(self, found: Boxes, place: Placement) -> Boxes:
        """An object that lies wholly in the padding is dropped."""
        boxes = place.boxes_back(found.boxes)
        return replace(found, boxes=boxes).only(np.minimum(*(boxes[:, 2:] - boxes[:, :2]).T) > 0)

    def observe(self, batch: Batch, final: bool) -> Records:
        """The final scoring also keeps the boxes of `predict`, down to the lowest confidence."""
        overlaps = dict.fromkeys([self.scoring_nms, self.nms] if final else [self.scoring_nms])
        found = self._detect(batch, self.scoring_confidence, *overlaps)
        # Each tile has many unsure guesses, which could not all be compared with all objects.
        if batch.tiled:
            limits = [3 * max(len(target.boxes), detection.MOST_GUESSES) for target in batch.targets]
            found = [
                [own.only(slice(most)) for own, most in zip(images, limits, strict=True)] for images in found
            ]
        records = self.assess(found[0], batch.targets)
        if final:
            measure = next(iter(self.measures.values()))
            records["answers"] = list(map(measure.match, batch.targets, found[-1]))
        return records

    def assess(self, outputs: Sequence[Boxes], targets: Sequence[Any]) -> Records:
        records: Records = {
            f"{prefix}matches": list(map(measure.match, targets, outputs))
            for prefix, measure in self.measures.items()
        }
        if self.chosen_metrics:
            records |= self.for_metrics(_as_tensors(outputs), _as_tensors(targets))
        return records

    def calibrate(self, records: Records) -> dict[str, Any] | None:
        best = detection.best_confidence(records["answers"]) if "answers" in records else None
        if best is None:
            return None
        if self._chooses_confidence:
            self.confidence = best
            log.info(f"predict will keep boxes above {best:.3g}, where validation has its best F1.")
        return {"confidence": best}

    def score(self, records: Records) -> dict[str, float]:
        scores: dict[str, float] = {}
        for prefix, measure in self.measures.items():
            table = measure.precisions_by_class(records[f"{prefix}matches"], len(self.classes))
            if np.isnan(table).all():
                raise UserError(
                    f"None of the scored images has {self.answer_name}, so there is no precision to measure."
                )
            rows = {"map": table, "ap50": table[0], "ap75": table[5]}
            scores |= {prefix + name: float(np.nanmean(precisions)) for name, precisions in rows.items()}
        return scores

    def _answers(self, records: Records) -> list[Matches]:
        """What `predict` gives for each image."""
        return [image.above(float(self.confidence)) for image in records["answers"]]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        prefix, measure = next(iter(self.measures.items()))
        scored = records[f"{prefix}matches"]
        page = ObjectPage(
            loader, self.classes, measure, scored, self._answers(records), float(self.confidence)
        )
        further = {}
        if prefix:
            further["box_ap"] = Measure().precisions_by_class(records["matches"], len(self.classes)).mean(0)
        return page.describe(folder, self.answer_name, further)

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        images = [list_objects(image.guesses, self.classes) for image in self._answers(records)]
        columns = images[0].columns
        lines = [
            (number, *row.values())
            for number, rows in enumerate(images)
            for row in rows or [dict.fromkeys(columns)]
        ]
        return dict(zip((SAMPLE, *columns), zip(*lines, strict=True), strict=True))

    def outputs_in(self, records: Records) -> tuple[Tensor, Tensor] | None:
        """A row for each box that was scored. The targets are left to the set."""
        if self.answer_name != "boxes" or "matches" not in records:
            return None
        rows = [as_rows(own.guesses, number) for number, own in enumerate(records["matches"])]
        return torch.cat(rows), torch.empty(0)

    def compute_outputs(self, batch: Batch) -> list[Boxes]:
        return self._detect(batch, min(float(self.confidence), _LIKELY), self.nms)[0]

    def join(self, members: Iterable[Self], scoring: bool) -> Self:
        members = list(members)
        joint = copy.copy(self)
        joint.confidence = float(np.mean([float(member.confidence) for member in members]))
        joint.nms = self.scoring_nms if scoring else self.nms
        for member in members:
            member.confidence = member.scoring_confidence if scoring else _HEARD * joint.confidence
            member.nms = joint.nms
        return joint

    def average(self, outputs: Sequence[list[Boxes]]) -> list[Boxes]:
        """An object has the mask or the keypoints of its surest box."""

        def fuse(first: Boxes, *others: Boxes) -> Boxes:
            rows, leaders = fuse_boxes(list(map(as_rows, (first, *others))), 0, self.nms)
            table = rows.numpy()
            return replace(first.joined(others).only(leaders.numpy()), boxes=table[:, :4], scores=table[:, 4])

        return list(map(fuse, *outputs))

    def format_answers(self, outputs: list[Boxes], top_k: int) -> list[Answer]:
        answers = []
        for found in outputs:
            kept = found.only(np.asarray(found.scores) > float(self.confidence))
            if len(found.boxes) and not len(kept.boxes) and not self._has_warned:
                log.warning(f"Some likely boxes are under task.confidence={self.confidence}. Try {_LIKELY}.")
                self._has_warned = True
            answers.append(name_objects(kept, self.classes))
        return answers

    def embeddings_of(self, batch: Batch) -> Tensor:
        """The mean of each of the backbone's maps."""
        return torch.cat([maps.mean((2, 3)) for maps in self.detector.compute_maps(batch.images)], 1)

    def exported(self) -> tuple[nn.Module, Sequence[str]]:
        names = list(dict.fromkeys(["boxes", self.answer_name]))
        return self.detector.for_export(float(self.confidence), self.nms), names

    def export_notes(self) -> dict[str, Any]:
        return {"columns": COLUMNS, "confidence": self.confidence, "nms": self.nms}


def _as_tensors(images: Sequence[Boxes]) -> list[dict[str, Tensor]]:
    """The form that torchmetrics takes."""
    arrays = [{"boxes": image.boxes, "labels": image.labels, "scores": image.scores} for image in images]
    return [{name: torch.tensor(array) for name, array in own.items() if array is not None} for own in arrays]
