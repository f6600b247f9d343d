"""The `loader` settings, and the one place that turns them into loaders."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from visionrig.augment.pipeline import Pipeline
from visionrig.augment.shrink import to_picture
from visionrig.data.images import ArrayImages
from visionrig.data.imageset import ImageSet
from visionrig.data.loader import Batch, Loader
from visionrig.data.order import Order, balanced, batch_spans, fixed, shuffled
from visionrig.errors import UserError
from visionrig.randomness import Draws

_RESIDENT_SHARE = 0.25  # of a GPU's free memory


@dataclass(frozen=True)
class Loading:
    batch_size: PositiveInt = 128
    eval_batch_size: PositiveInt = 128
    workers: NonNegativeInt | Literal["auto"] = "auto"
    pin_memory: bool = True
    drop_last: bool = False
    cache: PositiveInt | None = None
    balanced: bool = False
    reference: bool = False


@dataclass(frozen=True)
class Feed:
    """What a task makes its loaders from."""

    data: ImageSet
    train_pipeline: Pipeline
    eval_pipeline: Pipeline
    settings: Loading
    channels: int
    shape: tuple[int, int, int]  # (C, H, W) of a training image as the model gets it
    seed: int = 0
    rank: int = 0
    world: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def training(self, rows: np.ndarray | None = None, stream: str = "train") -> Loader:
        """Shuffled and augmented. Streams with different names draw independently."""
        rows = self.data.rows("train") if rows is None else rows
        size = self.settings.batch_size
        if min(size, len(rows)) < self.world:
            raise UserError(
                f"{self.world} ranks cannot share batches of {min(size, len(rows))}: "
                "loader.batch_size counts the samples of all ranks together."
            )
        # Batch norm cannot train on one sample, so each rank needs two of a leftover batch.
        least = min(size, 2 * self.world)
        spans = batch_spans(len(rows), size, drop_last=self.settings.drop_last, least=least)
        order = balanced if self.settings.balanced else shuffled
        return self._loader(rows, spans, self.train_pipeline, Draws.of(self.seed, stream), order)

    def evaluation(self, rows: np.ndarray) -> Loader:
        """In order, each sample once, through the eval steps."""
        spans = batch_spans(len(rows), self.settings.eval_batch_size)
        return self._loader(rows, spans, self.eval_pipeline, Draws.of("evaluation"), fixed)

    def pictures(self, batch: Batch) -> list[Image.Image]:
        """A batch as the model sees it, with the normalisation undone."""
        pixels = self.train_pipeline.normalize.inverse(batch.images.cpu()).mul(255).round().byte()
        return [to_picture(image) for image in pixels.permute(0, 2, 3, 1).numpy()]

    def _loader(
        self, rows: np.ndarray, spans: list[tuple[int, int]], pipeline: Pipeline, draws: Draws, order: Order
    ) -> Loader:
        workers = self.settings.workers
        return Loader(
            self.data,
            rows,
            spans,
            pipeline,
            self.channels,
            draws,
            order,
            image_pixels=max(self.shape[1] * self.shape[2], int(self.data.images.sizes[0].prod())),
            rank=self.rank,
            world=self.world,
            workers=workers if isinstance(workers, int) and len(spans) > 1 else 0,
            pin_memory=self.settings.pin_memory and self.device.type == "cuda",
            device=self.device,
            resident=None if pipeline.reason else self._resident,
        )

    @cached_property
    def _resident(self) -> Tensor | None:
        images = self.data.images
        if self.device.type != "cuda" or not isinstance(images, ArrayImages):
            return None
        if images.array.nbytes > _RESIDENT_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return None
        return images.tensor.to(self.device)
