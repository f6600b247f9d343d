"""One label for each image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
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
from visionrig.models.head import check_logits
from visionrig.ranges import BelowOne
from visionrig.tasks.answers import Answer, name_classes, rank_classes
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Description, Records, Task, Traits, answering_network
from visionrig.viz import charts
from visionrig.viz.page import Figure, Gallery, Table
from visionrig.viz.samples import Samples, constant_answer, highest_first, write_class_table

Averaging = Literal["none", "flip", "shift", "flip_shift"]
Monitor = Literal["top1", "top5", "balanced_accuracy", "loss"]
_MOST_PAIRS = 10


class Classification(Task):
    needs = Needs(mixed_labels=True)
    traits = Traits(compares_with="classes", has_plain_head=True)
    only_feeds_model = True
    eval_settings: ClassVar[tuple[str, ...]] = ("tta",)

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        label_smoothing: BelowOne = 0.0,
        tta: Averaging = "none",
        monitor: Monitor = "top1",
    ) -> None:
        super().__init__(model)
        if len(classes) < 2:
            raise UserError(
                f"Classification needs at least two classes, but the set has only {list(classes)}."
            )
        self.classes = classes
        self.label_smoothing = label_smoothing
        self.tta = tta
        self.monitor = monitor

    def logits(self, images: Tensor) -> Tensor:
        return check_logits(answering_network(self)(images), len(images), len(self.classes))

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        logits = self.logits(batch.images)
        return supervised_values(logits, batch.targets, self.chosen_loss, self.label_smoothing)

    def observe(self, batch: Batch, final: bool) -> Records:
        logits, labels = self.logits(batch.images), batch.targets
        confidence, guesses = rank_classes(logits, 5)
        records = {
            "label": labels,
            "loss": functional.cross_entropy(logits, labels, reduction="none"),
            "guesses": guesses,
            "confidence": confidence[:, 0],
            **self.for_metrics(logits, labels),
        }
        if final and self.tta != "none":
            views = (self.logits(view).softmax(1) for view in self._other_views(batch.images))
            records["tta_guess"] = sum(views, logits.softmax(1)).argmax(1)
        return records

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
        if "tta_guess" in records:
            values["top1_tta"] = (records["tta_guess"] == labels).double()
        return {name: float(samples.numpy().mean()) for name, samples in values.items()}

    def per_image(self, records: Records) -> dict[str, np.ndarray]:
        labels = records["label"].numpy()
        hits = records["guesses"].numpy() == labels[:, None]
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        recalls = np.bincount(classes, hits[:, 0]) / counts
        # An image moves the balanced accuracy by its distance from its class's recall, over the class's size.
        moves = (hits[:, 0] - recalls[classes]) * len(labels) / (len(counts) * counts[classes])
        values = {"top1": hits[:, 0], "top5": hits.any(1), "balanced_accuracy": recalls.mean() + moves}
        if "tta_guess" in records:
            values["top1_tta"] = records["tta_guess"].numpy() == labels
        return values

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        labels, guesses = records["label"].numpy(), records["guesses"][:, 0].numpy()
        confidence = records["confidence"].numpy()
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
            "calibration": _calibration(confidence, labels == guesses),
            "confusion": charts.confusion_matrix(self.classes, labels, guesses),
        }

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        if "guesses" not in records:  # A subclass may observe other things.
            return super().tabulate(records, samples)
        return guess_columns(self.classes, records, records["guesses"][:, 0])

    def compute_outputs(self, batch: Batch) -> Tensor:
        return self.logits(batch.images)

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return name_classes(outputs, self.classes, top_k)

    def exported(self) -> tuple[nn.Module, str]:
        return answering_network(self), "logits"

    def _other_views(self, images: Tensor) -> Iterator[Tensor]:
        """Mirrored, or moved diagonally by 1/32 of the side, or both."""
        height, width = images.shape[2:]
        step = max(1, round(min(height, width) / 32))
        views = [images]
        if "shift" in self.tta:
            padded = functional.pad(images, [step] * 4, mode="replicate")
            views += [padded[..., y : y + height, x : x + width] for y, x in product((0, 2 * step), repeat=2)]
        yield from views[1:]
        if "flip" in self.tta:
            yield from (view.flip(-1) for view in views)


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


def _calibration(confidence: np.ndarray, is_right: np.ndarray) -> Figure:
    metric = CalibrationError()
    bins = metric.fill_bins(confidence, is_right)
    note = (
        f"The mean confidence is {confidence.mean():.1%}, and {is_right.mean():.1%} of the answers "
        f"are right. The expected calibration error is {metric.score([bins]):.1%}."
    )
    return Figure("Calibration", charts.reliability(*bins), note)
