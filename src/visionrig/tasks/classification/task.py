"""One label for each image."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.feed import Feed
from visionrig.data.loader import Batch
from visionrig.errors import UserError
from visionrig.tasks.classification import findings
from visionrig.tasks.task import Records, Task


class Classification(Task):
    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        tta: Literal["none", "flip", "shift", "flip_shift"] = "none",
        monitor: Literal["top1", "top5", "balanced_accuracy", "loss"] = "top1",
    ) -> None:
        super().__init__(model)
        if len(classes) < 2:
            raise UserError(
                f"Classification needs at least two classes, but the set has only {list(classes)}."
            )
        self.classes, self.label_smoothing, self.tta = classes, label_smoothing, tta
        self.monitor, self.higher_is_better = monitor, monitor != "loss"

    def logits(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        if getattr(logits, "shape", None) != (images.shape[0], len(self.classes)):
            raise UserError(
                f"The model must return one score for each of the {len(self.classes)} classes, but it "
                f"returned {tuple(getattr(logits, 'shape', ())) or type(logits).__name__}. "
                "Let it take num_classes."
            )
        return logits.float()

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        logits, targets = self.logits(batch.images), batch.targets
        loss = functional.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)
        guesses = logits.detach().max(1).indices
        right = (guesses == targets).float() if targets.ndim == 1 else targets.gather(1, guesses[:, None])
        return {"loss": loss, "top1": right.mean()}

    def observe(self, batch: Batch, final: bool) -> Records:
        logits, labels = self.logits(batch.images), batch.targets
        confidence, guesses = self._ranked(logits, 5)
        records = {
            "label": labels,
            "loss": functional.cross_entropy(logits, labels, reduction="none"),
            "guesses": guesses,
            "confidence": confidence[:, 0],
        }
        if final and self.tta != "none":
            views = (self.logits(view).softmax(1) for view in self._other_views(batch.images))
            records["tta_guess"] = sum(views, logits.softmax(1)).argmax(1)
        return records

    def predict(self, images: Tensor, top_k: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{} for _ in images]
        confidence, guesses = self._ranked(self.logits(images), top_k)
        for place, ranked in enumerate(zip(guesses.T.tolist(), confidence.T.tolist(), strict=True), start=1):
            suffix = f"_{place}" if place > 1 else ""
            for row, guess, probability in zip(rows, *ranked, strict=True):
                row |= {f"label{suffix}": self.classes[guess], f"confidence{suffix}": round(probability, 6)}
        return rows

    def _ranked(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The likeliest classes' probabilities and numbers. Of equals, the first class comes first."""
        order = logits.argsort(dim=1, descending=True, stable=True)[:, :count].clone()
        return logits.softmax(1).gather(1, order), order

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

    def describe(
        self, folder: Path, records: Records, feed: Feed, rows: np.ndarray
    ) -> dict[str, Image.Image]:
        labels, guesses = records["label"].numpy(), records["guesses"][:, 0].numpy()
        findings.write_class_table(folder / "classes.csv", self.classes, labels, guesses)
        return {
            "confusion": findings.confusion(self.classes, labels, guesses),
            "mistakes": findings.mistakes(feed, rows, guesses, records["confidence"].numpy()),
        }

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
