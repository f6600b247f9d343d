"""A model that is shown a student's images, with the same crops and flips, but in its own preprocessing."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2

from visionrig.augment import Normalize
from visionrig.augment.operations import rescales
from visionrig.augment.pipeline import Pipeline
from visionrig.data.loading.feed import Feed
from visionrig.tasks.features import fit_to_features

_FITTED_IMAGES, _FITTED_DECAY = 100, 0.01
_LUMA = 0.299, 0.587, 0.114


class Conversion(nn.Module):
    """From images that are normalised for one model to the size, channels and statistics of another."""

    def __init__(
        self, source: Normalize, target: Normalize, shape: Sequence[int], interpolation: str
    ) -> None:
        super().__init__()
        self.source, self.target, self.shape = source, target, shape
        self.mode = "bilinear" if interpolation in ("bilinear", "nearest") else "bicubic"
        self.mean, self.std, self.luma = (
            nn.Buffer(torch.tensor(each, dtype=torch.float32)[:, None, None])
            for each in (target.mean, target.std, _LUMA)
        )

    def forward(self, images: Tensor) -> Tensor:
        pixels, (channels, *sides) = self.source.inverse(images), self.shape
        if pixels.shape[1] > channels:
            pixels = (pixels * self.luma).sum(1, keepdim=True)
        if list(pixels.shape[2:]) != sides:
            pixels = functional.interpolate(pixels, sides, mode=self.mode, antialias=True).clamp(0, 1)
        pixels = pixels.expand(-1, channels, -1, -1)
        return ((pixels.flip(1) if self.target.bgr else pixels) * self.target.scale - self.mean) / self.std


@dataclass(frozen=True, eq=False)
class Teacher:
    network: nn.Sequential  # a `Conversion`, and the model
    side: int  # the shorter one of the images that it takes
    digest: bytes
    needs_head: bool = False  # whether its head has yet to be fitted to the classes

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of the task, such as its moving average, share their teacher."""
        return self

    def prepared_for(self, feed: Feed) -> Feed:
        """The feed that it gets its images from. Photos that the student shrinks more are read again."""
        ratio = self.side / min(feed.shape[1:])
        if ratio > 1 and not feed.data.in_memory and _can_enlarge(feed.train_pipeline):
            train, evaluation = (_enlarged(each, ratio) for each in (feed.train_pipeline, feed.eval_pipeline))
            feed = replace(feed, train_pipeline=train, eval_pipeline=evaluation)
        self.network.to(feed.device).eval().requires_grad_(False)
        if self.needs_head and feed.trains:
            fit_to_features(self.network, feed, _FITTED_IMAGES, _FITTED_DECAY)
        return feed

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return self.network(images).float()


def _can_enlarge(pipeline: Pipeline) -> bool:
    """torchvision's `RandomCrop` would draw an unrelated corner in a larger image."""
    return rescales(next(iter(pipeline.steps.values()), None)) and not any(
        isinstance(step, v2.RandomCrop) for step in pipeline.per_image.values()
    )


def _enlarged(pipeline: Pipeline, ratio: float) -> Pipeline:
    """The steps keep their names, and with those their random draws."""

    def enlarged(step: Any) -> Any:
        step = copy.copy(step)
        for name in ("size", "max_size", "padding"):
            if value := getattr(step, name, None):
                scaled = np.rint(np.multiply(value, ratio)).astype(int).tolist()
                setattr(step, name, tuple(scaled) if isinstance(value, tuple) else scaled)
        return step

    head, tail = (
        {key: enlarged(step) for key, step in each.items()} for each in (pipeline.per_image, pipeline.batched)
    )
    return replace(pipeline, per_image=head, batched=tail)
