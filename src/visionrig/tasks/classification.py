"""One label for each image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.errors import UserError
from visionrig.losses.chosen import supervised_values
from visionrig.metrics.classification import CalibrationError, count_guesses, precision_recall_f1
from visionrig.metrics.temperature import fit_temperature
from visionrig.models.averaging import Averaging, mean_of_softmaxes, other_views
from visionrig.models.head import check_logits
from visionrig.models.layers import Computed
from visionrig.ranges import BelowOne
from visionrig.tasks.answers import Answer, name_classes, rank_classes
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import (
    TEMPERATURE,
    BuiltInTask,
    Columns,
    Description,
    Records,
    Traits,
    answering_network,
)
from visionrig.viz import charts
from visionrig.viz.page import Figure, Gallery, Table
from visionrig.viz.samples import Samples, constant_answer, highest_first, write_class_table

_MOST_PAIRS = 10
_THRESHOLDS = 0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


@dataclass(eq=False, repr=False)
class Classification(BuiltInTask):
    needs = Needs(mixed_labels=True)
    traits = Traits(compares_with="classes", has_plain_head=True)
    only_feeds_model = True
    eval_settings: ClassVar[tuple[str, ...]] = ("tta",)
    predict_settings = export_settings = eval_settings

    classes: Sequence[str]
    label_smoothing: BelowOne = 0.0
    tta: Averaging = "none"
    monitor: Literal["top1", "top5", "balanced_accuracy", "loss"] = "top1"

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        if len(self.classes) < 2:
            raise UserError(
                f"Classification needs at least two classes, but the set has only {list(self.classes)}."
            )

    def logits(self, images: Tensor) -> Tensor:
        return check_logits(answering_network(self)(images), len(images), len(self.classes))

    def supervise(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return supervised_values(logits, targets, self.chosen_loss, self.label_smoothing)

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        return self.supervise(self.logits(batch.images), batch.targets)

    def observe(self, batch: Batch, final: bool) -> Records:
        logits = self.logits(batch.images)
        records = self.assess(logits, batch.targets)
        if final:
            records["final_logits"] = logits.cpu()  # All of a large set's would fill a GPU.
        if final and self.tta != "none":
            views = map(self.logits, other_views(batch.images, self.tta))
            records["tta_logits"] = mean_of_softmaxes([logits, *views]).cpu()
        return records

    def assess(self, outputs: Tensor, targets: Tensor) -> Records:
        confidence, guesses = rank_classes(outputs, 5)
        return {
            "label": targets,
            "loss": functional.cross_entropy(outputs, targets, reduction="none"),
            "guesses": guesses,
            "confidence": confidence[:, 0],
            **self.for_metrics(outputs, targets),
        }

    def calibrate(self, records: Records) -> dict[str, Any] | None:
        if "final_logits" not in records:
            return None
        self.confidence_temperature = fit_temperature(records["final_logits"], records["label"])
        return {TEMPERATURE: self.confidence_temperature}

    def score(self, records: Records) -> dict[str, float]:
        labels = records["label"]
        hits = (records["guesses"] == labels[:, None]).double()
        counts = torch.bincount(labels)
        values = {
            "loss": records["loss"].double(),
            "top1": hits[:, 0],
            "top5": hits.sum(1),
            "balanced_accuracy": (torch.bincount(labels, hits[:, 0]) / counts)[counts > 0],
        }
        if "tta_logits" in records:
            values["top1_tta"] = (records["tta_logits"].argmax(1) == labels).double()
        return {name: float(samples.numpy().mean()) for name, samples in values.items()}

    def per_image(self, records: Records) -> dict[str, np.ndarray]:
        labels = records["label"].numpy()
        hits = records["guesses"].numpy() == labels[:, None]
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        recalls = np.bincount(classes, hits[:, 0]) / counts
        # An image moves the balanced accuracy by its distance from its class's recall, over the class's size.
        moves = (hits[:, 0] - recalls[classes]) * len(labels) / (len(counts) * counts[classes])
        values = {"top1": hits[:, 0], "top5": hits.any(1), "balanced_accuracy": recalls.mean() + moves}
        if "tta_logits" in records:
            values["top1_tta"] = records["tta_logits"].numpy().argmax(1) == labels
        return values

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        labels, guesses = records["label"].numpy(), records["guesses"][:, 0].numpy()
        confidence = self._calibrated(records).numpy()
        right, true, guessed = count_guesses(labels, guesses, len(self.classes))
        shares = precision_recall_f1(right, true, guessed)
        columns = {"images": true, "correct": right, "accuracy": shares["recall"], **shares}
        table = write_class_table(folder, self.classes, columns, ranked_by="f1", file_only=["accuracy"])
        constant = constant_answer(f"'{self.classes[true.argmax()]}'", "top1", true.max() / true.sum())
        description: Description = {"constant": constant, "classes": table}
        if (labels != guesses).any():
            description["pairs"] = _confused_pairs(self.classes, labels, guesses)
        return description | {
            "mistakes": _mistakes(self.classes, Samples([loader]), labels, guesses, confidence),
            "calibration": _calibration(confidence, labels == guesses, records["confidence"].numpy()),
            "unsure": self._describe_unsure(records),
            "confusion": charts.confusion_matrix(self.classes, labels, guesses),
        }

    def _describe_unsure(self, records: Records) -> Table:
        """By the answers of `predict`, which averages any views."""
        confidence, guesses = records["confidence"], records["guesses"][:, 0]
        if kept := self.outputs_in(records):
            confidence, guesses = kept[0].exp().max(1)
        return _without_unsure(confidence.numpy(), (guesses == records["label"]).numpy())

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        if "guesses" not in records:  # A subclass may observe other things.
            return super().tabulate(records, samples)
        calibrated = records | {"confidence": self._calibrated(records)}
        return guess_columns(self.classes, calibrated, records["guesses"][:, 0])

    def _calibrated(self, records: Records) -> Tensor:
        """The confidence of each answer."""
        if "final_logits" not in records:
            return records["confidence"]
        return (records["final_logits"] / self.confidence_temperature).softmax(1).amax(1)

    def outputs_in(self, records: Records) -> tuple[Tensor, Tensor] | None:
        logits = records.get("tta_logits", records.get("final_logits"))
        if logits is None:
            return None
        return (logits / self.confidence_temperature).log_softmax(1), records["label"]

    def compute_outputs(self, batch: Batch) -> Tensor:
        logits = [self.logits(batch.images), *map(self.logits, other_views(batch.images, self.tta))]
        return mean_of_softmaxes(logits) / self.confidence_temperature

    def average(self, outputs: Sequence[Tensor]) -> Tensor:
        return mean_of_softmaxes(outputs)

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return name_classes(outputs, self.classes, top_k)

    def exported(self) -> tuple[nn.Module, str]:
        def answer(model: nn.Module, images: Tensor) -> Tensor:
            logits = [model(view) for view in (images, *other_views(images, self.tta))]
            return mean_of_softmaxes(logits) / self.confidence_temperature

        return Computed(answering_network(self), answer), "logits"


def guess_columns(classes: Sequence[str], records: Records, guesses: Tensor) -> Columns:
    return {
        "label": [classes[guess] for guess in guesses.tolist()],
        "confidence": records["confidence"].tolist(),
        "true_label": [classes[label] for label in records["label"].tolist()],
        "loss": records["loss"].tolist(),
    }


def _confused_pairs(classes: Sequence[str], labels: np.ndarray, guesses: np.ndarray) -> Table:
    wrong = labels != guesses
    sizes = np.bincount(labels)
    pairs = Counter(zip(labels[wrong].tolist(), guesses[wrong].tolist(), strict=True))
    rows = [
        (classes[label], classes[guess], f"{count:,}", f"{count / sizes[label]:.1%}")
        for (label, guess), count in pairs.most_common(_MOST_PAIRS)
    ]
    return Table("The most confused pairs", ("true class", "taken for", "images", "of the class"), rows, 2)


def _mistakes(
    classes: Sequence[str], samples: Samples, labels: np.ndarray, guesses: np.ndarray, confidence: np.ndarray
) -> Gallery:
    def lines(number: int) -> list[str]:
        return [f"is {classes[labels[number]]}", f"{confidence[number]:.0%} for {classes[guesses[number]]}"]

    wrong = np.flatnonzero(labels != guesses)
    cards = samples.cards(wrong[highest_first(confidence[wrong])], lines)
    share = f"{len(wrong):,} of {len(labels):,}"
    note = f"{share} are wrong. These had the most confidence, so check their labels."
    return Gallery("The worst mistakes", cards, note if cards else "There are none.", is_saved=True)


def _calibration(confidence: np.ndarray, is_right: np.ndarray, uncalibrated: np.ndarray) -> Figure:
    metric = CalibrationError()
    bins = metric.fill_bins(confidence, is_right)
    note = (
        f"The mean confidence is {confidence.mean():.1%}, and {is_right.mean():.1%} of the answers "
        f"are right. The expected calibration error is {metric.score([bins]):.1%}."
    )
    if not np.allclose(confidence, uncalibrated):
        before = metric.score([metric.fill_bins(uncalibrated, is_right)])
        note += f" It was {before:.1%} before the confidences were calibrated on the validation images."
    return Figure("Calibration", charts.reliability(*bins), note)


def _without_unsure(confidence: np.ndarray, is_right: np.ndarray) -> Table:
    rows = {}  # by the number of images kept, with the lowest threshold that keeps them
    for threshold in _THRESHOLDS:
        kept = is_right[confidence >= threshold]
        if len(kept) and len(kept) not in rows:
            left = f"{1 - len(kept) / len(is_right):.1%}"
            rows[len(kept)] = f"{threshold:g}", left, f"{kept.mean():.1%}", f"{(~kept).sum():,}"
    header = "least confidence", "left to a person", "accuracy of the rest", "mistakes that remain"
    note = "The model answers only where predict's confidence reaches the threshold."
    return Table("Leaving unsure images to a person", header, list(rows.values()), 0, note)
