"""Any number of labels for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.errors import UserError
from visionrig.metrics.multilabel import average_precision, best_threshold, counted
from visionrig.models.outputs import checked_logits
from visionrig.system.spreadsheet import nan_as_blank, write_csv
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Pictures, Records, Task, means
from visionrig.viz.multilabel import precision_recall
from visionrig.viz.samples import Samples

_MOST_CONFIDENCES = 100  # With more labels than this, predictions.csv has no column for each.


class MultilabelClassification(Task):
    needs = Needs(targets="label sets", mixed_labels=True)
    compares_with = "label sets"

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        monitor: Literal["map", "f1", "micro_f1", "loss"] = "map",
    ) -> None:
        super().__init__(model)
        self.classes, self.monitor = classes, monitor
        self.thresholds = nn.Buffer(torch.zeros(len(classes)))  # A label is given if its logit is higher.

    def logits(self, images: Tensor) -> Tensor:
        return checked_logits(self.model(images), len(images), len(self.classes))

    def trial(self, images: Tensor) -> Tensor:
        return self.logits(images)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        loss = self.chosen_loss or functional.binary_cross_entropy_with_logits
        return {"loss": loss(self.logits(batch.images), batch.targets)}

    def observe(self, batch: Batch, final: bool) -> Records:
        logits, truth = self.logits(batch.images), batch.targets
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(1)
        return {
            "loss": losses,
            "logits": logits,
            "truth": truth > 0,
            **self.for_metrics(logits, truth.long()),
        }

    def calibrate(self, records: Records) -> None:
        pairs = zip(records["logits"].numpy().T, records["truth"].numpy().T, strict=True)
        self.thresholds.copy_(torch.tensor([best_threshold(*each) for each in pairs]))

    def _by_label(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """Each label's average precision, and its counts at its threshold."""
        logits, truth = records["logits"].numpy(), records["truth"].numpy()
        precisions = [average_precision(*each) for each in zip(logits.T, truth.T, strict=True)]
        return np.array(precisions), counted(logits > self.thresholds.cpu().numpy(), truth)

    def score(self, records: Records) -> dict[str, float]:
        """The means are over the labels that some image of the part has."""
        precisions, (right, true, guessed) = self._by_label(records)
        if not (present := true > 0).any():
            raise UserError("None of the scored images has a label, so there is no precision to measure.")
        return means(records, "loss") | {
            "map": float(precisions[present].mean()),
            "f1": float((2 * right[present] / (true + guessed)[present]).mean()),
            "micro_f1": float(2 * right.sum() / (true + guessed).sum()),
        }

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        logits = self.logits(batch.images)
        return [
            {"labels": tuple(name for name, is_given in zip(self.classes, given, strict=True) if is_given)}
            | {f"confidence_{name}": round(each, 6) for name, each in zip(self.classes, chances, strict=True)}
            for given, chances in zip(
                (logits > self.thresholds).tolist(), logits.sigmoid().tolist(), strict=True
            )
        ]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        precisions, (right, true, guessed) = self._by_label(records)
        with np.errstate(invalid="ignore"):
            shares = right / guessed, right / true, 2 * right / (true + guessed)
        columns = (nan_as_blank(each.tolist()) for each in (precisions, self.thresholds.sigmoid(), *shares))
        rows = zip(self.classes, true.astype(int).tolist(), *columns, strict=True)
        write_csv(
            folder / "classes.csv",
            [("class", "images", "ap", "threshold", "precision", "recall", "f1"), *rows],
        )
        chart = precision_recall(
            self.classes, records["logits"].numpy(), records["truth"].numpy(), *shares[:2]
        )
        return {"precision_recall": chart}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        def joined(given: Tensor) -> list[str]:
            return [
                "|".join(self.classes[each] for each in np.flatnonzero(row).tolist()) for row in given.numpy()
            ]

        logits = records["logits"]
        columns: Columns = {
            "labels": joined(logits > self.thresholds.cpu()),
            "true_labels": joined(records["truth"]),
        }
        columns["loss"] = records["loss"].tolist()
        if len(self.classes) <= _MOST_CONFIDENCES:
            chances = zip(self.classes, logits.sigmoid().T.tolist(), strict=True)
            columns |= {f"confidence_{name}": each for name, each in chances}
        return columns

    def exported(self) -> tuple[nn.Module, str]:
        return nn.Sequential(self.model, nn.Sigmoid()), "probabilities"

    def export_notes(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds.sigmoid().tolist()}
