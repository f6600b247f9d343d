"""How many things an image shows, as the sum of a density map."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat
from torch import Tensor, nn

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.masks import IGNORED, stacked_masks
from visionrig.metrics.regression import errors_by_number
from visionrig.models import dense
from visionrig.ranges import Sides
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Findings, Pictures, Records, Task
from visionrig.viz.page import Card, Figure, Gallery
from visionrig.viz.predictions import truth_and_guess
from visionrig.viz.regression import predicted_against_true
from visionrig.viz.samples import IN_PAIRS, WORST_REDONE, Samples, highest_first

_UNIT = 100.0  # The model predicts the count for each 100 pixels, which keeps its outputs near 1.


class Counting(Task):
    needs = Needs(targets="points", known_classes=False)
    compares_with = "numbers"
    higher_is_better = False

    def __init__(
        self,
        model: nn.Module,
        sigma: PositiveFloat = 4.0,
        tile: Sides | None = None,
        monitor: Literal["mae", "rmse"] = "mae",
    ) -> None:
        super().__init__(model)
        self.sigma, self.tile, self.monitor = sigma, tile, monitor

    def trial(self, images: Tensor) -> Tensor:
        return dense.planes(self.model, images, 1, self.tile)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        unpadded = stacked_masks(batch.targets, batch.images.shape[2:]) != IGNORED
        guessed = dense.planes(self.model, batch.images, 1, self.tile, unpadded)[:, 0]
        real = on_device(unpadded, guessed)
        true = [
            density(target.points, each, self.sigma) for target, each in zip(batch.targets, real, strict=True)
        ]
        targets = torch.stack(true) * _UNIT
        errors = (guessed - targets) * real
        if self.chosen_loss:  # Its mean takes in the padding, whose zeros must not dilute it.
            loss = self.chosen_loss(guessed * real, targets) * real.numel() / real.sum().clamp(min=1)
        else:
            loss = errors.square().sum() / real.sum().clamp(min=1)
        return {"loss": loss, "mae": errors.sum((1, 2)).abs().mean() / _UNIT}

    def _densities(self, batch: Batch) -> list[Tensor]:
        """Each image's [h, w], at the model's scale and without the padding."""
        maps = dense.planes(self.model, batch.images, 1, self.tile) / _UNIT
        return [place.unpadded(each)[0] for place, each in zip(batch.placements, maps, strict=True)]

    def observe(self, batch: Batch, final: bool) -> Records:
        true = torch.tensor([len(each.points) for each in batch.targets])
        guessed = torch.tensor(list(map(_count, self._densities(batch))), dtype=torch.float64)
        return {"true": true, "guessed": guessed, **self.for_metrics(guessed.float(), true.float())}

    def score(self, records: Records) -> dict[str, float]:
        errors = (records["guessed"] - records["true"]).numpy()
        return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        return [
            {"count": round(_count(each), 3), "density": _heat(each).resize(place.size[::-1])}
            for each, place in zip(self._densities(batch), batch.placements, strict=True)
        ]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        def guess(batch: Batch, original: Image.Image) -> tuple[Image.Image, str]:
            (answer,) = self.predict(batch, 1)
            return answer["density"], f"counted {answer['count']:.1f} of {len(batch.targets[0].points)}"

        return {"densities": truth_and_guess(loader, guess)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        return {"count": records["guessed"].tolist(), "true_count": records["true"].tolist()}

    def findings(self, records: Records, samples: Samples) -> Findings:
        true, guessed = records["true"].numpy(), records["guessed"].numpy()

        def card(number: int) -> Card:
            (answer,) = self.predict(samples.batch(number), 1)
            return samples.pair(
                number, lambda _: answer["density"], f"counted {guessed[number]:.1f} of {true[number]}"
            )

        cards = list(map(card, highest_first(np.abs(guessed - true))[:WORST_REDONE].tolist()))
        scores = errors_by_number(true[:, None], guessed[:, None])
        chart = predicted_against_true(["count"], true[:, None], guessed[:, None], scores)
        return {"scatter": Figure("Counts", chart), "mistakes": Gallery("The worst counts", cards, IN_PAIRS)}

    def exported(self) -> tuple[nn.Module, str]:
        return dense.Whole(self.model, 1, self.tile, 1 / _UNIT), "density"


def density(points: np.ndarray, real: Tensor, sigma: float) -> Tensor:
    """A Gaussian on each point that adds up to 1 over the `real` [H, W] pixels, even at their edge."""
    centres, weights = on_device(points, real), real.float()
    with torch.autocast(real.device.type, enabled=False):
        down, across = (
            ((torch.arange(side, device=real.device) - centres[:, axis, None]) / sigma)
            .square()
            .div(-2)
            .softmax(1)
            for axis, side in ((1, real.shape[0]), (0, real.shape[1]))
        )
        masses = (down @ weights * across).sum(1, keepdim=True).clamp(min=1e-20)
        return (down / masses).T @ across * weights


def _count(density: Tensor) -> float:
    return max(0.0, float(density.cpu().double().numpy().sum()))


def _heat(density: Tensor) -> Image.Image:
    from matplotlib import colormaps

    values = density.cpu().numpy().clip(0)
    return Image.fromarray(colormaps["inferno"](values / max(values.max(), 1e-3), bytes=True)[..., :3])
