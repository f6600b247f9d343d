"""The seam between the one loop and any learning problem."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch import Tensor, nn

from visionrig.data.feed import Feed
from visionrig.data.loader import Batch

Records = dict[str, Tensor]  # each with one entry for each sample


class Stream(Protocol):
    """Numbered batches. A `Loader` is one; so is anything that joins several loaders' batches."""

    def __len__(self) -> int:
        """The batches in an epoch."""

    def batches(self, start: int, stop: int) -> Generator[Any, None, None]:
        """Each has a `len`, its samples on this rank, and a `total`, its samples on all ranks."""


class Task(nn.Module, ABC):
    """Its `state_dict` is all that a checkpoint keeps of it, so any state must be a parameter or a buffer."""

    monitor: str  # the validation metric that picks the checkpoint and ranks a sweep
    higher_is_better = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def stream(self, feed: Feed) -> Stream:
        return feed.training()

    def initialize(self, feed: Feed) -> None:
        """Called once, before the first step of a run that starts from scratch."""
        if callable(from_data := getattr(self.model, "initialize", None)):
            from_data(next(feed.training().batches()).images)

    @abstractmethod
    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        """Means over the batch: `loss`, which is minimised, and any others, which are logged.

        `progress` runs from 0 to 1 over the run.
        """

    @abstractmethod
    def observe(self, batch: Batch, final: bool) -> Records:
        """What scoring needs of each sample. `final` is false for the validations during training."""

    @abstractmethod
    def score(self, records: Records) -> dict[str, float]:
        """Metrics from the records of a whole part, gathered from all ranks."""

    @abstractmethod
    def predict(self, images: Tensor, top_k: int) -> list[dict[str, Any]]:
        """A row of answers for each image, by column."""

    def describe(
        self, folder: Path, records: Records, feed: Feed, rows: np.ndarray
    ) -> dict[str, Image.Image]:
        """Write any tables about the scored `rows` into `folder`, and return pictures by name."""
        return {}
