"""Any number of labels for each image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.label_sets import UNKNOWN
from visionrig.errors import UserError
from visionrig.metrics.classification import precision_recall_f1
from visionrig.metrics.multilabel import average_precision, best_threshold, count_label_guesses, curve
from visionrig.models.averaging import mean_of_sigmoids
from visionrig.models.head import check_logits
from visionrig.tasks.answers import Answer, given_tags, name_tags
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits, means
from visionrig.viz import charts
from visionrig.viz.samples import Samples, constant_answer, highest_first, write_class_table
from visionrig.viz.sheets import shorten

_MOST_CONFIDENCES = 100  # With more labels than this, predictions.csv has no column for each.
_MOST_CURVES = 10
_SURELY_NOT = -100.0  # a logit


@dataclass(eq=False, repr=False)
class MultilabelClassification(BuiltInTask):
    needs = Needs(targets="label sets", mixed_labels=True)
    traits = Traits(compares_with="label sets", has_plain_head=True)
    only_feeds_model = True

    classes: Sequence[str]
    monitor: Literal["map", "f1", "micro_f1", "loss"] = "map"

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.thresholds = nn.Buffer(torch.zeros(len(self.classes)))  # A label is given above this logit.

    def logits(self, images: Tensor) -> Tensor:
        return check_logits(self.model(images), len(images), len(self.classes))

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        loss = self.chosen_loss or functional.binary_cross_entropy_with_logits
        return {"loss": loss(*without_unknown(self.logits(batch.images), batch.targets))}

    def observe(self, batch: Batch, final: bool) -> Records:
        return self.assess(self.logits(batch.images), batch.targets)

    def assess(self, outputs: Tensor, targets: Tensor) -> Records:
        logits, truth = without_unknown(outputs, targets)
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(1)
        records = {"loss": losses, "logits": logits, "truth": truth > 0, "outputs": outputs}
        return records | self.for_metrics(logits, targets.nan_to_num(UNKNOWN).long())

    def calibrate(self, records: Records) -> None:
        pairs = zip(records["logits"].numpy().T, records["truth"].numpy().T, strict=True)
        self.thresholds.copy_(torch.tensor([best_threshold(*pair) for pair in pairs]))

    def _by_label(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """Each label's average precision, and its counts at its threshold."""
        logits, truth = records["logits"].numpy(), records["truth"].numpy()
        precisions = [average_precision(*pair) for pair in zip(logits.T, truth.T, strict=True)]
        return np.array(precisions), count_label_guesses(logits > self.thresholds.cpu().numpy(), truth)

    def score(self, records: Records) -> dict[str, float]:
        """The means are over the labels that some image of the part has."""
        precisions, (right, true, guessed) = self._by_label(records)
        present = true > 0
        if not present.any():
            raise UserError("None of the scored images has a label, so there is no precision to measure.")
        return means(records, "loss") | {
            "map": float(precisions[present].mean()),
            "f1": float(precision_recall_f1(right, true, guessed)["f1"][present].mean()),
            "micro_f1": float(2 * right.sum() / (true + guessed).sum()),
        }

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        precisions, (right, true, guessed) = self._by_label(records)
        shares = precision_recall_f1(right, true, guessed)
        thresholds = self.thresholds.sigmoid().tolist()
        columns = {"images": true, "ap": precisions, "threshold": thresholds, **shares}
        table = write_class_table(folder, self.classes, columns, ranked_by="f1")

        shown = [label for label in highest_first(true)[:_MOST_CURVES] if true[label]]
        names, curves = [], []
        for label in shown:
            _, hits, guesses = curve(records["logits"][:, label].numpy(), records["truth"][:, label].numpy())
            names.append(f"{shorten(self.classes[label], 18)} ({true[label]:,})")
            dot = shares["recall"][label], shares["precision"][label]
            curves.append((hits / hits[-1], hits / guesses, *dot))
        title = "Each label" if np.count_nonzero(true) == len(shown) else f"The {len(shown)} commonest labels"
        shares_given = true / (records["logits"] > _SURELY_NOT).sum(0).clamp(min=1).numpy()
        constant = constant_answer("with the same confidences", "map", shares_given[true > 0].mean())
        chart = charts.precision_recall(title, names, curves)
        return {"constant": constant, "classes": table, "precision_recall": chart}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        logits = records["outputs"]
        columns: Columns = {
            "labels": list(map("|".join, given_tags(logits > self.thresholds.cpu(), self.classes))),
            "true_labels": list(map("|".join, given_tags(records["truth"], self.classes))),
            "loss": records["loss"].tolist(),
        }
        if len(self.classes) <= _MOST_CONFIDENCES:
            for name, chances in zip(self.classes, logits.sigmoid().T.tolist(), strict=True):
                columns[f"confidence_{name}"] = chances
        return columns

    def outputs_in(self, records: Records) -> tuple[Tensor, Tensor] | None:
        if not records.keys() >= {"logits", "outputs", "truth"}:  # A subclass may observe other things.
            return None
        is_unknown = records["logits"] != records["outputs"]
        return records["outputs"], records["truth"].float().masked_fill(is_unknown, torch.nan)

    def compute_outputs(self, batch: Batch) -> Tensor:
        return self.logits(batch.images)

    def join(self, members: Iterable[Self], scoring: bool) -> Self:
        self.thresholds.copy_(mean_of_sigmoids([member.thresholds for member in members]))
        return self

    def average(self, outputs: Sequence[Tensor]) -> Tensor:
        return mean_of_sigmoids(outputs)

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return name_tags(outputs > self.thresholds, outputs.sigmoid(), self.classes)

    def exported(self) -> tuple[nn.Module, str]:
        return nn.Sequential(self.model, nn.Sigmoid()), "probabilities"

    def export_notes(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds.sigmoid().tolist()}


def without_unknown(logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """An unknown label becomes one that is rightly denied, which adds to no gradient, precision or recall."""
    return logits.masked_fill(truth.isnan(), _SURELY_NOT), truth.nan_to_num(0)
