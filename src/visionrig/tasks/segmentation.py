"""A class for each pixel."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import to_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.masks import IGNORED, Mask, stacked_masks
from visionrig.errors import UserError
from visionrig.losses.classification import IGNORE_INDEX, one_hot
from visionrig.losses.segmentation import soft_dice
from visionrig.metrics.segmentation import ious, overlap
from visionrig.models import dense
from visionrig.models.bilinear import bilinear
from visionrig.pictures import PALETTE
from visionrig.ranges import Sides
from visionrig.system.spreadsheet import nan_as_blank, write_csv
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import SUMMARIES, Columns, Findings, Pictures, Records, Task
from visionrig.viz.page import Card, Gallery
from visionrig.viz.predictions import truth_and_guess
from visionrig.viz.samples import IN_PAIRS, PAIR_SIDE, WORST_REDONE, Samples, highest_first
from visionrig.viz.sheets import LARGE_CELL


class Segmentation(Task):
    """Predictions go back through the eval steps, and are scored against the mask as it was stored."""

    needs = Needs(targets="masks")
    compares_with = "classes"
    eval_settings = predict_settings = ("tta",)

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        cross_entropy: NonNegativeFloat = 1.0,
        dice: NonNegativeFloat = 1.0,
        mask_size: Sides | None = None,
        tile: Sides | None = None,
        tta: Literal["none", "flip"] = "none",
        monitor: Literal["miou", "pixel_accuracy", "loss"] = "miou",
    ) -> None:
        super().__init__(model)
        if len(classes) < 2:
            raise UserError(
                f"Segmentation needs at least two classes, but the masks have only {list(classes)}."
            )
        self.classes, self.cross_entropy, self.dice, self.mask_size = classes, cross_entropy, dice, mask_size
        self.tile, self.tta, self.monitor = tile, tta, monitor

    @staticmethod
    def class_counts(feed: Feed, classes: Sequence[str]) -> list[int]:
        """In pixels."""
        masks = (feed.data.targets[row].mask for row in feed.data.rows("train").tolist())
        counts = sum(np.bincount(each.ravel(), minlength=IGNORED + 1) for each in masks)
        return np.asarray(counts)[: len(classes)].tolist()

    def trial(self, images: Tensor) -> Tensor:
        return self._logits(images)

    def _logits(self, images: Tensor) -> Tensor:
        return dense.planes(self.model, images, len(self.classes), self.tile)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        masks, logits = (
            torch.from_numpy(stacked_masks(batch.targets, batch.images.shape[2:])),
            self._logits(batch.images),
        )
        if self.mask_size:
            logits = bilinear(logits, self.mask_size)
            masks = functional.interpolate(masks[:, None], self.mask_size, mode="nearest-exact")[:, 0]
        if self.chosen_loss:
            targets = to_device(masks, logits.device).long()
            return {"loss": self.chosen_loss(logits, targets.masked_fill(targets == IGNORED, IGNORE_INDEX))}
        # With a row for each pixel, its classes lie side by side in memory.
        rows, labels = logits.permute(0, 2, 3, 1).flatten(0, 2), masks.flatten()
        known = labels != IGNORED
        if rows.is_cpu:  # Dropping the ignored pixels saves a CPU work. A GPU does better to mask them.
            rows, labels = rows[known], labels[known]
        log_chances, labels = rows.log_softmax(1), to_device(labels, rows.device).long()
        entropies = functional.nll_loss(log_chances, labels, ignore_index=IGNORED, reduction="none")
        entropy = entropies.sum() / max(1, int(known.count_nonzero()))
        dice = soft_dice(log_chances.exp(), one_hot(labels, len(self.classes)))
        return {
            "loss": self.cross_entropy * entropy + self.dice * dice,
            "cross_entropy": entropy,
            "dice": dice,
        }

    def _full_logits(self, batch: Batch, flipped: bool = False) -> list[Tensor]:
        """Each image's [classes, H, W], at its own size."""
        logits = self._logits(batch.images.flip(3)).flip(3) if flipped else self._logits(batch.images)
        return [place.planes_back(each) for place, each in zip(batch.placements, logits, strict=True)]

    def _chances(self, batch: Batch, flipped: bool = False) -> list[Tensor]:
        return [each.softmax(0) for each in self._full_logits(batch, flipped)]

    def _averaged(self, batch: Batch, plain: list[Tensor]) -> list[Tensor]:
        return [
            (each + other) / 2 for each, other in zip(plain, self._chances(batch, flipped=True), strict=True)
        ]

    def observe(self, batch: Batch, final: bool) -> Records:
        logits = self._full_logits(batch)
        chances = [each.softmax(0) for each in logits]
        masks = [torch.tensor(each.mask, device=batch.images.device).long() for each in batch.targets]
        losses = [
            functional.nll_loss(
                each[None].clamp(min=1e-30).log(), mask[None], ignore_index=IGNORED, reduction="none"
            ).sum()
            for each, mask in zip(chances, masks, strict=True)
        ]
        records: Records = {
            "loss": torch.stack(losses),
            "pixels": torch.stack(list(map(overlap, chances, masks))),
        }
        if final and self.tta != "none":
            records["tta_pixels"] = torch.stack(list(map(overlap, self._averaged(batch, chances), masks)))
        if self.chosen_metrics:
            records[SUMMARIES] = list(map(self._summaries, logits, masks))
        return records

    def _summaries(self, logits: Tensor, mask: Tensor) -> dict[str, Any]:
        """To a metric, each pixel that is not ignored is a sample."""
        labels = mask.cpu().flatten()
        rows, labels = logits.cpu().flatten(1).T[labels != IGNORED], labels[labels != IGNORED]
        return {
            name: each.summarize(rows, labels) for name, each in self.chosen_metrics.items() if len(labels)
        }

    def score(self, records: Records) -> dict[str, float]:
        right, true, _ = records["pixels"].sum(0).numpy()
        if not true.sum():
            raise UserError("Every pixel of the scored masks is ignored. Check dataset.ignore_index.")
        means = {
            name: float(np.nanmean(ious(records[key])))
            for name, key in (("miou", "pixels"), ("miou_tta", "tta_pixels"))
            if key in records
        }
        loss = float(records["loss"].double().numpy().sum() / true.sum())
        return {"loss": loss, **means, "pixel_accuracy": float(right.sum() / true.sum())}

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        chances = self._chances(batch)
        masks = [
            Mask(each.argmax(0).byte().cpu().numpy())
            for each in (chances if self.tta == "none" else self._averaged(batch, chances))
        ]
        return [{"mask": mask.as_palette_picture(), "overlay": mask} for mask in masks]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        pixels, colours = (
            records["pixels"].sum(0)[1].tolist(),
            [f"#{each.tobytes().hex()}" for each in PALETTE],
        )
        scores = nan_as_blank(ious(records["pixels"]).tolist())
        rows = zip(self.classes, pixels, scores, colours, strict=False)
        write_csv(folder / "classes.csv", [("class", "pixels", "iou", "colour"), *rows])

        def guess(batch: Batch, original: Image.Image) -> tuple[Image.Image, str]:
            return self.predict(batch, 1)[0]["overlay"].drawn(original, self.classes, LARGE_CELL), "predicted"

        return {"masks": truth_and_guess(loader, guess)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """An image's `miou` is over the classes that it shows or is given."""
        right, true, guessed = records["pixels"].double().unbind(1)
        shares = (right / (true + guessed - right)).nanmean(1), right.sum(1) / true.sum(1)
        return dict(
            zip(("miou", "pixel_accuracy"), (nan_as_blank(each.tolist()) for each in shares), strict=True)
        )

    def findings(self, records: Records, samples: Samples) -> Findings:
        right, true, _ = records["pixels"].sum(2).numpy().T
        wrong = (true - right) / true.clip(min=1)

        def card(number: int) -> Card:
            mask = self.predict(samples.batch(number), 1)[0]["overlay"]
            drawn = partial(mask.drawn, classes=self.classes, side=PAIR_SIDE)
            return samples.pair(number, drawn, f"{wrong[number]:.1%} of the pixels are wrong")

        cards = list(map(card, highest_first(wrong)[:WORST_REDONE].tolist()))
        return {"mistakes": Gallery("The worst masks", cards, IN_PAIRS)}

    def exported(self) -> tuple[nn.Module, str]:
        return dense.Whole(self.model, len(self.classes), self.tile), "logits"
