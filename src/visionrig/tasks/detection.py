"""A box and a class for each object."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError
from visionrig.metrics.detection import average_precisions, precisions_of_subsets
from visionrig.metrics.matching import RIGHT, WRONG, best_confidence, verdicts
from visionrig.models.exported_detector import COLUMNS, ExportedDetector
from visionrig.ranges import Auto, Fraction
from visionrig.system.console import log
from visionrig.system.spreadsheet import nan_as_blank, write_csv
from visionrig.tasks.answers import Answer, Rows
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import SAMPLE, Columns, Findings, Pictures, Records, Task
from visionrig.viz.page import Card, Gallery
from visionrig.viz.predictions import truth_and_guess
from visionrig.viz.samples import IN_PAIRS, PAIR_SIDE, Samples, highest_first
from visionrig.viz.sheets import LARGE_CELL

_LIKELY = 0.5  # the confidence that serves if validation has chosen none
_WORST = 9
_COLUMNS = ("label", "confidence", "left", "top", "right", "bottom")


class Detection(Task):
    """The model is called as torchvision's detectors are, with class 0 for the background."""

    needs = Needs(targets="boxes")
    compares_with = "boxes"
    exports_batches = False
    extra = "coco", "pycocotools"
    eval_settings, predict_settings = ("scoring_confidence", "scoring_nms"), ("confidence", "nms")

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        confidence: Fraction | Auto = 0.8,
        nms: Fraction = 0.4,
        scoring_confidence: Fraction = 0.01,
        scoring_nms: Fraction = 0.5,
        monitor: Literal["map", "ap50"] = "map",
    ) -> None:
        super().__init__(model)
        self.classes, self.monitor = classes, monitor
        self.confidence = _LIKELY if confidence == "auto" else confidence
        self.nms, self._chooses, self._warned = nms, confidence == "auto", False
        self.scoring_confidence, self.scoring_nms = scoring_confidence, scoring_nms
        if not self._filters():
            raise UserError(
                "Detection needs one of torchvision's detectors, as model=fcos or model=torchvision_detector."
            )

    def _filters(self) -> list[Any]:
        """What thresholds the final boxes. A two-stage detector's proposals have thresholds of their own."""
        return [each for each in self.model.modules() if hasattr(each, "detections_per_img")]

    def _set_thresholds(self, confidence: float, nms: float) -> None:
        for each in self._filters():
            each.score_thresh, each.nms_thresh = confidence, nms

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        targets = [
            {"boxes": on_device(each.boxes, batch.images), "labels": on_device(each.labels + 1, batch.images)}
            for each in batch.targets
        ]
        losses = {
            name.removeprefix("loss_"): each.float()
            for name, each in self.model(batch.images, targets).items()
        }
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def _detect(self, batch: Batch, confidence: float, nms: float) -> list[Boxes]:
        """In each original image's pixels, the surest first."""
        self._set_thresholds(confidence, nms)
        found = []
        for place, output in zip(batch.placements, self.model(batch.images), strict=True):
            boxes, labels, scores = (output[name].cpu().numpy() for name in ("boxes", "labels", "scores"))
            boxes = place.boxes_back(boxes)
            kept = (labels > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)  # Drop background and padding.
            found.append(Boxes(boxes, labels - 1, scores).only(kept))
        return found

    def observe(self, batch: Batch, final: bool) -> Records:
        found = self._detect(batch, self.scoring_confidence, self.scoring_nms)
        records = {"truth": batch.targets, "guess": found}
        if self.is_concluding:  # Thinning out the scored boxes would not give the very ones of `predict`.
            same = self.nms == self.scoring_nms
            records["answer"] = found if same else self._detect(batch, self.scoring_confidence, self.nms)
        if self.chosen_metrics:
            records |= self.for_metrics(list(map(_as_tensors, found)), list(map(_as_tensors, batch.targets)))
        return records

    def _precisions(self, records: Records) -> np.ndarray:
        return average_precisions(records["truth"], records["guess"], len(self.classes))

    def score(self, records: Records) -> dict[str, float]:
        return _scores(self._precisions(records))

    def scores_of_subsets(self, records: Records, subsets: Sequence[np.ndarray]) -> list[dict[str, float]]:
        if type(self).score is not Detection.score:  # A subclass may have further metrics.
            return super().scores_of_subsets(records, subsets)
        tables = precisions_of_subsets(records["truth"], records["guess"], len(self.classes), subsets)
        return list(map(_scores, tables))

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        answers = []
        for found in self._detect(batch, min(self.confidence, _LIKELY), self.nms):
            assert found.scores is not None
            kept = found.scores > self.confidence
            if not kept.any() and len(kept) and not self._warned:
                log.warning(f"Some likely boxes are under task.confidence={self.confidence}. Try {_LIKELY}.")
                self._warned = True
            answers.append(
                {"boxes": Rows(_COLUMNS, self._rows(found.only(kept))), "picture": found.only(kept)}
            )
        return answers

    def _rows(self, found: Boxes) -> list[tuple[Any, ...]]:
        arrays = (np.asarray(each).tolist() for each in (found.labels, found.scores, found.boxes))
        return [
            (self.classes[label], round(score, 6), *(round(side, 2) for side in box))
            for label, score, box in zip(*arrays, strict=True)
        ]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        table = self._precisions(records)
        counts = np.bincount(
            np.concatenate([each.labels for each in records["truth"]]), minlength=len(self.classes)
        )
        scores = (nan_as_blank(row.tolist()) for row in (table.mean(0), table[0]))
        rows = zip(self.classes, counts.tolist(), *scores, strict=True)
        write_csv(folder / "classes.csv", [("class", "objects", "ap", "ap50"), *rows])

        def guess(batch: Batch, original: Image.Image) -> tuple[Image.Image, str]:
            (found,) = self._detect(batch, self.confidence, self.nms)
            return found.drawn(original, self.classes, LARGE_CELL), f"boxes above {self.confidence:.0%}"

        return {"boxes": truth_and_guess(loader, guess)}

    def _kept(self, records: Records, confidence: float) -> list[Boxes]:
        """The boxes that `predict` would give. A subclass's `observe` may have only the scored ones."""
        found = records["answer" if "answer" in records else "guess"]
        return [each.only(each.scores > confidence) for each in found]

    def choose_settings(self, records: Records) -> dict[str, Any]:
        best = best_confidence(records["truth"], self._kept(records, 0))
        if best is not None and self._chooses:
            self.confidence = best
            log.info(f"predict will keep boxes above {best:.3g}, where validation has its best F1.")
        return {} if best is None else {"confidence": best}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        lines = [
            (number, *row)
            for number, found in enumerate(self._kept(records, self.confidence))
            for row in self._rows(found) or [(None,) * len(_COLUMNS)]
        ]
        return dict(zip((SAMPLE, *_COLUMNS), zip(*lines, strict=True), strict=True))

    def findings(self, records: Records, samples: Samples) -> Findings:
        guesses = self._kept(records, self.confidence)
        judged = list(map(verdicts, records["truth"], guesses))
        right, false = (np.array([(each == kind).sum() for each in judged]) for kind in (RIGHT, WRONG))
        missed = np.array([(~each.ignored).sum() for each in records["truth"]]) - right

        def card(number: int) -> Card:
            drawn = partial(guesses[number].drawn, classes=self.classes, side=PAIR_SIDE)
            return samples.pair(number, drawn, f"{missed[number]} missed, {false[number]} false")

        worst = [
            each for each in highest_first(missed + false)[:_WORST].tolist() if missed[each] + false[each]
        ]
        note = (
            f"Above a confidence of {self.confidence:.3g}, the model finds {right.sum():,} of "
            f"{(right + missed).sum():,} objects, and gives {false.sum():,} false boxes. {IN_PAIRS}"
        )
        return {"mistakes": Gallery("The worst images", list(map(card, worst)), note)}

    def embeddings_of(self, batch: Batch) -> Tensor:
        """The mean of each of the backbone's maps."""
        backbone = next(
            each.get_submodule("backbone") for each in self.model.modules() if hasattr(each, "backbone")
        )
        heard: list[Any] = []
        with backbone.register_forward_hook(lambda _, inputs, maps: heard.append(maps)):
            self.model(batch.images)
        maps = heard[0].values() if isinstance(heard[0], dict) else heard
        return torch.cat([each.mean((2, 3)) for each in maps], 1)

    def exported(self) -> tuple[nn.Module, str]:
        self._set_thresholds(self.confidence, self.nms)
        return ExportedDetector(self.model), "boxes"

    def export_notes(self) -> dict[str, Any]:
        return {"columns": COLUMNS, "confidence": self.confidence, "nms": self.nms}


def _as_tensors(boxes: Boxes) -> dict[str, Tensor]:
    """The form that torchvision's detectors give, and that torchmetrics takes."""
    arrays = {"boxes": boxes.boxes, "labels": boxes.labels, "scores": boxes.scores}
    return {name: torch.tensor(each) for name, each in arrays.items() if each is not None}


def _scores(table: np.ndarray) -> dict[str, float]:
    if np.isnan(table).all():
        raise UserError("None of the scored images has an object, so there is no precision to measure.")
    return {
        name: float(np.nanmean(rows))
        for name, rows in (("map", table), ("ap50", table[0]), ("ap75", table[5]))
    }
