"""A class for each pixel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.placement import Size
from visionrig.augment.tensors import to_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.data.loading.tiled import TiledImage
from visionrig.data.stores.decode import LARGE
from visionrig.data.targets.masks import IGNORED, Mask, stacked_masks
from visionrig.data.targets.sides import Mirroring
from visionrig.errors import UserError
from visionrig.losses.classification import IGNORE_INDEX, one_hot, soft_dice
from visionrig.metrics.metric import MetricError
from visionrig.models import dense
from visionrig.models.averaging import mean, mean_of_softmaxes
from visionrig.models.layers import Computed
from visionrig.pictures import PALETTE
from visionrig.ranges import Fraction, Sides
from visionrig.runs.scores import figure
from visionrig.system.console import log
from visionrig.tasks.answers import Answer, show_mask
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import SUMMARIES, BuiltInTask, Columns, Description, Records, Traits
from visionrig.tasks.tiles import blend
from visionrig.viz.page import Note
from visionrig.viz.samples import Samples, constant_answer, pair_galleries, single_batch, write_class_table

_FEW_CLASSES = 6
_SHOWN_SIDE = 1024  # of a mask that is kept for the page
_RAREST = 0.002  # A class with a smaller share of the pixels weighs little more than one with this.


@dataclass(eq=False, repr=False)
class Segmentation(BuiltInTask):
    """Predictions go back through the eval steps, and are scored against the mask as it was stored."""

    needs = Needs(targets="masks")
    traits = Traits(compares_with="classes")
    only_feeds_model = takes_tiles = True
    eval_settings = predict_settings = export_settings = ("tta",)

    classes: Sequence[str]
    cross_entropy: NonNegativeFloat = 1.0
    dice: NonNegativeFloat = 1.0
    mask_size: Sides | None = None
    tile: Sides | None = None
    tta: Literal["none", "flip"] = "none"
    monitor: Literal["miou", "pixel_accuracy", "loss"] = "miou"
    coarse_loss: bool = False
    balance: Fraction = 0.0

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        if len(self.classes) < 2:
            raise UserError(
                f"Segmentation needs at least two classes, but the masks have only {list(self.classes)}."
            )
        self._sides = Mirroring.of(self.classes)
        if self.tta == "flip" and self._sides.doubt:
            log.warning(f"task.tta=flip is left out, because {self._sides.doubt}")
            self.tta = "none"

    def _logits(self, model: nn.Module, images: Tensor, flipped: bool) -> Tensor:
        if not flipped:
            return dense.planes(model, images, len(self.classes), self.tile)
        logits = self._logits(model, images.flip(3), flipped=False).flip(3)
        if not self._sides.matter:
            return logits
        return torch.stack([logits[:, opposite] for opposite in self._sides.classes], 1)

    def stream(self, feed: Feed) -> Stream:
        if self.chosen_loss and (self.cross_entropy, self.dice) != (1, 1):
            raise UserError(
                "task.cross_entropy and task.dice weigh the task's own loss, so they have no effect on "
                "another. loss=dice_ce has the same two weights."
            )
        if self.chosen_loss and self.balance and feed.trains:  # A recipe may have set it, so it is no error.
            log.warning("task.balance has no effect on another loss. Weigh the classes with loss.weight.")
        return super().stream(feed)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        masks = torch.from_numpy(stacked_masks(batch.targets, batch.images.shape[2:]))
        logits = dense.planes(self.model, batch.images, len(self.classes), self.tile, coarse=self.coarse_loss)
        if self.mask_size:
            logits = dense.bilinear(logits, self.mask_size)
        if logits.shape[2:] != masks.shape[1:]:
            masks = functional.interpolate(masks[:, None], logits.shape[2:], mode="nearest-exact")[:, 0]
        if self.chosen_loss:
            targets = to_device(masks, logits.device).long()
            return {"loss": self.chosen_loss(logits, targets.masked_fill(targets == IGNORED, IGNORE_INDEX))}
        # With a row for each pixel, its classes lie side by side in memory.
        rows, labels = logits.permute(0, 2, 3, 1).flatten(0, 2), masks.flatten()
        known = labels != IGNORED
        weights = to_device(self._weigh_classes(labels[known]), rows.device) if self.balance else None
        if rows.is_cpu:  # Dropping the ignored pixels saves a CPU work. A GPU does better to mask them.
            rows, labels = rows[known], labels[known]
        log_chances = rows.log_softmax(1)
        labels = to_device(labels, rows.device).long()
        entropies = functional.nll_loss(log_chances, labels, weights, ignore_index=IGNORED, reduction="none")
        entropy = entropies.sum() / max(1, int(known.count_nonzero()))
        dice = soft_dice(log_chances.exp(), one_hot(labels, len(self.classes)))
        loss = self.cross_entropy * entropy + self.dice * dice
        return {"loss": loss, "cross_entropy": entropy, "dice": dice}

    def _weigh_classes(self, labels: Tensor) -> Tensor:
        """The rarer a class is in the batch, the more it weighs. The pixels' mean weight is 1."""
        shares = labels.bincount(minlength=len(self.classes)) / max(1, len(labels))
        weights = (shares + _RAREST) ** -self.balance
        return weights / (weights * shares).sum().clamp(min=1e-6)

    def _full_logits(self, batch: Batch, *, flipped: bool = False) -> list[Tensor]:
        """Each image's [classes, H, W], at its own size."""
        logits = self._logits(self.model, batch.images, flipped)
        return [place.planes_back(planes) for place, planes in zip(batch.placements, logits, strict=True)]

    def _average_with_mirror(self, batch: Batch, chances: list[Tensor]) -> list[Tensor]:
        mirrored = self._full_logits(batch, flipped=True)
        return [(plain + logits.softmax(0)) / 2 for plain, logits in zip(chances, mirrored, strict=True)]

    def _chances(self, batch: Batch, *, averaged: bool) -> list[Tensor]:
        chances = [logits.softmax(0) for logits in self._full_logits(batch)]
        return self._average_with_mirror(batch, chances) if averaged else chances

    def _score_tiles(self, image: TiledImage, target: Mask, *, averaged: bool) -> tuple[Tensor, Tensor]:
        """The summed loss, and the counts of pixels."""
        # The sums are made in place, because small results that outlive their pieces would pin the heap.
        loss = torch.zeros((), dtype=torch.float64)
        counts = torch.zeros(3, len(self.classes), dtype=torch.int64)
        for window, chances in blend(image, partial(self._chances, averaged=averaged)):
            mask = torch.tensor(target.mask[window]).long()
            loss += _summed_loss(chances, mask)
            counts += _count_pixels(chances, mask)
        return loss.float(), counts

    def _observe_tiles(self, batch: Batch, final: bool) -> Records:
        if self.chosen_metrics:
            raise MetricError("metrics cannot be computed for masks that are scored in tiles.")

        def score(averaged: bool) -> list[Tensor]:
            images = map(partial(self._score_tiles, averaged=averaged), batch.tiled, batch.targets)
            return list(map(torch.stack, zip(*images, strict=True)))

        losses, counts = score(averaged=False)
        records = {"loss": losses, "pixels": counts}
        if final and self.tta != "none":
            _, records["tta_pixels"] = score(averaged=True)
        return records

    def observe(self, batch: Batch, final: bool) -> Records:
        if batch.tiled:
            return self._observe_tiles(batch, final)
        logits = self._full_logits(batch)
        chances = [planes.softmax(0) for planes in logits]
        masks = [torch.tensor(target.mask, device=batch.images.device).long() for target in batch.targets]
        records = self._records(chances, logits, masks)
        if final and self.tta != "none":
            averaged = self._average_with_mirror(batch, chances)
            records["tta_pixels"] = torch.stack(list(map(_count_pixels, averaged, masks)))
        return records

    def assess(self, outputs: Sequence[Tensor], targets: Sequence[Mask]) -> Records:
        """The loss is unknown for a large image, which has only its class numbers."""
        masks = [torch.tensor(target.mask, device=outputs[0].device) for target in targets]
        if any(chances.ndim == 2 for chances in outputs):
            if self.chosen_metrics:
                raise MetricError("metrics cannot be computed for an ensemble's masks of large images.")
            counts = map(partial(_count_guesses, classes=len(self.classes)), map(_classes_in, outputs), masks)
            return {"loss": torch.full([len(masks)], torch.nan), "pixels": torch.stack(list(counts)).cpu()}
        return self._records(outputs, (chances.log() for chances in outputs), [mask.long() for mask in masks])

    def _records(
        self, chances: Sequence[Tensor], logits: Iterable[Tensor], masks: Sequence[Tensor]
    ) -> Records:
        records: Records = {
            "loss": torch.stack(list(map(_summed_loss, chances, masks))),
            "pixels": torch.stack(list(map(_count_pixels, chances, masks))),
        }
        if self.chosen_metrics:
            records[SUMMARIES] = list(map(self._summarize, logits, masks))
        return records

    def _summarize(self, logits: Tensor, mask: Tensor) -> dict[str, Any]:
        """To a metric, each pixel that is not ignored is a sample."""
        known = mask.cpu() != IGNORED
        if not known.any():
            return {}
        rows, labels = logits.cpu().permute(1, 2, 0)[known], mask.cpu()[known]
        return {name: metric.summarize(rows, labels) for name, metric in self.chosen_metrics.items()}

    def score(self, records: Records) -> dict[str, float]:
        right, true, _ = records["pixels"].sum((0, 2)).tolist()
        if not true:
            raise UserError("Every pixel of the scored masks is ignored. Check dataset.ignore_index.")
        scores = {"loss": float(records["loss"].double().numpy().sum() / true)}
        for name, key in (("miou", "pixels"), ("miou_tta", "tta_pixels")):
            if key in records:
                scores[name] = float(np.nanmean(_ious(records[key].sum(0)).numpy()))
        return scores | {"pixel_accuracy": right / true}

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        counts = records["pixels"].sum(0)
        colours = [f"#{colour.tobytes().hex()}" for colour in PALETTE[: len(self.classes)]]
        columns = {"pixels": counts[1].numpy(), "iou": _ious(counts).numpy(), "colour": colours}
        table = write_class_table(folder, self.classes, columns, ranked_by="iou", file_only=["colour"])
        right, true, _ = records["pixels"].sum(2).numpy().T
        wrong = (true - right) / true.clip(min=1)

        @cache
        def guess(number: int) -> tuple[Mask, str]:
            mask = _classes_in(*self.compute_outputs(single_batch(loader, number))).numpy(force=True)
            step = 1 + max(mask.shape) // _SHOWN_SIDE
            return Mask(mask[::step, ::step].copy()), f"{wrong[number]:.1%} of the pixels are wrong"

        return {**self._notes(counts), "classes": table, **pair_galleries("masks", loader, guess, wrong)}

    def _notes(self, counts: Tensor) -> Description:
        """A mean over few classes is flattered by the background, which takes no skill."""
        true = counts[1].double()
        score = float(true.max() / true.sum() / true.count_nonzero())
        commonest = self.classes[int(true.argmax())]
        notes: Description = {"constant": constant_answer(f"'{commonest}'", "miou", score)}
        if len(self.classes) <= _FEW_CLASSES:
            ious = zip(self.classes, _ious(counts).tolist(), strict=True)
            listed = ", ".join(f"{name} {figure(iou)}" for name, iou in ious if not math.isnan(iou))
            notes = {"ious": Note("Each class", f"IoU by class: {listed}."), **notes}
        return notes

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """An image's `miou` is over the classes that it shows or is given."""
        right, true, _ = records["pixels"].double().sum(2).T
        return {
            "miou": _ious(records["pixels"]).nanmean(1).tolist(),
            "pixel_accuracy": (right / true).tolist(),
        }

    def compute_outputs(self, batch: Batch) -> list[Tensor]:
        """Each image's [classes, H, W] probabilities. A large image gets only its [H, W] class numbers."""
        compute = partial(self._chances, averaged=self.tta != "none")
        if not batch.tiled:
            shrunk = [replace(place, size=_within_memory(place.size)) for place in batch.placements]
            found = compute(replace(batch, placements=shrunk))
            return [
                _at_size(chances, place.size) for chances, place in zip(found, batch.placements, strict=True)
            ]
        masks = [torch.zeros(image.size, dtype=torch.uint8) for image in batch.tiled]
        for mask, image in zip(masks, batch.tiled, strict=True):
            for window, chances in blend(image, compute):
                mask[window] = _classes_in(chances)
        return masks

    def average(self, outputs: Sequence[list[Tensor]]) -> list[Tensor]:
        """Each pixel of a large image gets the class that most members give it."""

        def of_image(*members: Tensor) -> Tensor:
            if all(chances.ndim == 3 for chances in members):
                return mean(members)
            return torch.stack([_classes_in(chances).cpu() for chances in members]).mode(0).values

        return list(map(of_image, *outputs))

    def format_answers(self, outputs: list[Tensor], top_k: int) -> list[Answer]:
        return [show_mask(Mask(_classes_in(chances).numpy(force=True))) for chances in outputs]

    def exported(self) -> tuple[nn.Module, str]:
        def answer(model: nn.Module, images: Tensor) -> Tensor:
            views = [False] if self.tta == "none" else [False, True]
            return mean_of_softmaxes([self._logits(model, images, flipped) for flipped in views])

        return Computed(self.model, answer), "logits"


def _classes_in(chances: Tensor) -> Tensor:
    """The [H, W] class numbers in an image's output, which a large image's already is."""
    return chances if chances.ndim == 2 else chances.max(0).indices.byte()


def _within_memory(size: Size) -> Size:
    height, width = size
    step = 1 if height * width <= LARGE else math.ceil(2 * math.sqrt(height * width / LARGE))
    return math.ceil(height / step), math.ceil(width / step)


def _at_size(chances: Tensor, size: Size) -> Tensor:
    if chances.shape[1:] == size:
        return chances
    classes = _classes_in(chances).cpu()
    return functional.interpolate(classes[None, None], size, mode="nearest-exact")[0, 0]


def _summed_loss(chances: Tensor, mask: Tensor) -> Tensor:
    log_chances = chances[None].clamp(min=1e-30).log()
    return functional.nll_loss(log_chances, mask[None], ignore_index=IGNORED, reduction="none").sum()


def _count_pixels(chances: Tensor, mask: Tensor) -> Tensor:
    """[3, classes]: each class's rightly guessed pixels, its true ones, and those guessed to be it."""
    return _count_guesses(chances.max(0).indices, mask, len(chances))


def _count_guesses(guesses: Tensor, mask: Tensor, classes: int) -> Tensor:
    known = mask != IGNORED
    guessed, true = guesses[known], mask[known]
    counted = true[true == guessed], true, guessed
    return torch.stack([labels.bincount(minlength=classes) for labels in counted])


def _ious(counts: Tensor) -> Tensor:
    """From [..., 3, classes] counts of pixels. A class that is neither there nor guessed gets NaN."""
    right, true, guessed = counts.double().unbind(-2)
    return right / (true + guessed - right)
