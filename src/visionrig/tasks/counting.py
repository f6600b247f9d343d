"""How many things an image shows, as the sum of a density map."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat
from torch import Tensor, nn

from visionrig.augment.placement import Size
from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.tiled import TiledImage
from visionrig.data.targets.masks import IGNORED, stacked_masks
from visionrig.models import dense
from visionrig.models.layers import Computed
from visionrig.pictures import LARGEST_DRAWN
from visionrig.ranges import Sides
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.regression import errors_by_number, median_answer
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits
from visionrig.tasks.tiles import blend
from visionrig.viz import charts
from visionrig.viz.page import Figure
from visionrig.viz.samples import Samples, pair_galleries, single_batch

_KEPT_SIDE = 2048  # of a large image's density map
_UNIT = 100.0  # The model predicts the count for each 100 pixels, which keeps its outputs near 1.


@dataclass(frozen=True)
class DensityMap:
    values: np.ndarray  # [h, w] over the whole original, at the model's scale, which keeps the sum exact
    size: Size  # of the original

    @property
    def count(self) -> float:
        return max(0.0, float(self.values.astype(float).sum()))

    def heat_map(self) -> Image.Image:
        from matplotlib import colormaps

        values = self.values.clip(0)
        colours = colormaps["inferno"](values / max(values.max(), 1e-3), bytes=True)
        step = 1 + max(self.size) // LARGEST_DRAWN
        height, width = (math.ceil(side / step) for side in self.size)
        return Image.fromarray(colours[..., :3]).resize((width, height))


@dataclass(eq=False, repr=False)
class Counting(BuiltInTask):
    needs = Needs(targets="points", known_classes=False)
    traits = Traits(compares_with="numbers")
    only_feeds_model = takes_tiles = True
    higher_is_better = False

    sigma: PositiveFloat = 4.0
    tile: Sides | None = None
    monitor: Literal["mae", "rmse"] = "mae"

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        unpadded = stacked_masks(batch.targets, batch.images.shape[2:]) != IGNORED
        guessed = dense.planes(self.model, batch.images, 1, self.tile, unpadded)[:, 0]
        real = on_device(unpadded, guessed)
        true = [
            density(target.points, pixels, self.sigma)
            for target, pixels in zip(batch.targets, real, strict=True)
        ]
        targets = torch.stack(true) * _UNIT
        errors = (guessed - targets) * real
        if self.chosen_loss:  # Its mean takes in the padding, whose zeros must not dilute it.
            loss = self.chosen_loss(guessed * real, targets) * real.numel() / real.sum().clamp(min=1)
        else:
            loss = errors.square().sum() / real.sum().clamp(min=1)
        return {"loss": loss, "mae": errors.sum((1, 2)).abs().mean() / _UNIT}

    def observe(self, batch: Batch, final: bool) -> Records:
        true = torch.tensor([len(target.points) for target in batch.targets])
        guessed = torch.tensor([output.count for output in self.compute_outputs(batch)], dtype=torch.float64)
        return {"true": true, "guessed": guessed, **self.for_metrics(guessed.float(), true.float())}

    def score(self, records: Records) -> dict[str, float]:
        errors = errors_by_number(records["true"][:, None], records["guessed"][:, None])
        return {name: float(errors[name][0]) for name in ("mae", "rmse")}

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        true, guessed = records["true"][:, None], records["guessed"][:, None]

        @cache
        def guess(number: int) -> tuple[Image.Image, str]:
            (output,) = self.compute_outputs(single_batch(loader, number))
            picture = DensityMap(output.values, output.values.shape).heat_map()
            return picture, f"counted {output.count:.1f} of {int(true[number])}"

        errors = errors_by_number(true, guessed)
        scatter = charts.predicted_against_true(["count"], true.numpy(), guessed.numpy(), errors)
        galleries = pair_galleries("densities", loader, guess, (guessed - true).abs().numpy()[:, 0])
        return {"constant": median_answer(true), "scatter": Figure("Counts", scatter), **galleries}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        return {"count": records["guessed"].tolist(), "true_count": records["true"].tolist()}

    def _densities(self, model: nn.Module, images: Tensor) -> Tensor:
        return dense.planes(model, images, 1, self.tile) / _UNIT

    def compute_outputs(self, batch: Batch) -> list[DensityMap]:
        if batch.tiled:
            return list(map(self._density_of_tiles, batch.tiled))
        maps = self._densities(self.model, batch.images)
        return [
            DensityMap(place.unpadded(planes)[0].cpu().numpy(), place.size)
            for place, planes in zip(batch.placements, maps, strict=True)
        ]

    def _density_of_tiles(self, image: TiledImage) -> DensityMap:
        def at_full_size(tiles: Batch) -> list[Tensor]:
            """Enlarging a map spreads its count over more pixels."""
            pairs = zip(tiles.placements, self._densities(self.model, tiles.images), strict=True)
            return [
                place.planes_back(own) * (place.unpadded(own).numel() / np.prod(place.size))
                for place, own in pairs
            ]

        step = 1 + max(image.size) // _KEPT_SIDE
        values = np.zeros([math.ceil(side / step) for side in image.size])
        for window, planes in blend(image, at_full_size):
            rows, columns = np.ogrid[window]
            np.add.at(values, (rows // step, columns // step), planes[0].double().numpy())
        return DensityMap(values, image.size)

    def format_answers(self, outputs: list[DensityMap], top_k: int) -> list[Answer]:
        return [{"count": round(output.count, 3), "density": output.heat_map()} for output in outputs]

    def exported(self) -> tuple[nn.Module, str]:
        return Computed(self.model, self._densities), "density"


def density(points: np.ndarray, real: Tensor, sigma: float) -> Tensor:
    """A Gaussian on each point that adds up to 1 over the `real` [H, W] pixels, even at their edge."""
    centres = on_device(points, real)
    weights = real.float()

    def bells(places: Tensor, side: int) -> Tensor:
        distances = (torch.arange(side, device=real.device) - places[:, None]) / sigma
        return distances.square().div(-2).softmax(1)

    with torch.autocast(real.device.type, enabled=False):
        down = bells(centres[:, 1], real.shape[0])
        across = bells(centres[:, 0], real.shape[1])
        masses = (down @ weights * across).sum(1, keepdim=True).clamp(min=1e-20)
        return (down / masses).T @ across * weights
