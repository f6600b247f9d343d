"""One label for each image."""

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
from visionrig.losses.chosen import supervised
from visionrig.models.outputs import checked_logits
from visionrig.ranges import BelowOne
from visionrig.system.spreadsheet import nan_as_blank, write_csv
from visionrig.tasks.answers import Answer, named, ranked
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Findings, Pictures, Records, Task
from visionrig.viz.classification import confusion, mistakes, of_guesses
from visionrig.viz.samples import Samples

Averaging = Literal["none", "flip", "shift", "flip_shift"]
Monitor = Literal["top1", "top5", "balanced_accuracy", "loss"]


class Classification(Task):
    needs = Needs(mixed_labels=True)
    compares_with = "classes"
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
        self.classes, self.label_smoothing, self.tta = classes, label_smoothing, tta
        self.monitor = monitor

    def logits(self, images: Tensor) -> Tensor:
        return checked_logits(self.answering(images), len(images), len(self.classes))

    def trial(self, images: Tensor) -> Tensor:
        return self.logits(images)

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        return supervised(self.logits(batch.images), batch.targets, self.chosen_loss, self.label_smoothing)

    def observe(self, batch: Batch, final: bool) -> Records:
        logits, labels = self.logits(batch.images), batch.targets
        confidence, guesses = ranked(logits, 5)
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

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        return named(self.logits(batch.images), self.classes, top_k)

    def exported(self) -> tuple[nn.Module, str]:
        return self.answering, "logits"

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
        return {name: float(each.numpy().mean()) for name, each in values.items()}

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

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        labels, guesses = records["label"].numpy(), records["guesses"][:, 0].numpy()
        _write_class_table(folder / "classes.csv", self.classes, labels, guesses)
        return {
            "confusion": confusion(self.classes, labels, guesses),
            "mistakes": mistakes(loader.data, loader.rows, guesses, records["confidence"].numpy()),
        }

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        return guess_columns(self.classes, records, records["guesses"][:, 0])

    def findings(self, records: Records, samples: Samples) -> Findings:
        guesses, confidence = records["guesses"][:, 0].numpy(), records["confidence"].numpy()
        return of_guesses(self.classes, samples, records["label"].numpy(), guesses, confidence)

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
        "label": [classes[each] for each in guesses.tolist()],
        "confidence": records["confidence"].tolist(),
        "true_label": [classes[each] for each in records["label"].tolist()],
        "loss": records["loss"].tolist(),
    }


def _write_class_table(path: Path, classes: Sequence[str], labels: np.ndarray, guesses: np.ndarray) -> None:
    """A class's `accuracy` is its recall."""
    true, right, guessed = (
        np.bincount(each, minlength=len(classes)) for each in (labels, labels[labels == guesses], guesses)
    )
    with np.errstate(invalid="ignore"):
        shares = right / true, right / guessed, right / true, 2 * right / (true + guessed)
    columns = (nan_as_blank(each.tolist()) for each in shares)
    rows = zip(classes, true.tolist(), right.tolist(), *columns, strict=True)
    write_csv(path, [("class", "images", "correct", "accuracy", "precision", "recall", "f1"), *rows])
