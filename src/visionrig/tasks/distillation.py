"""A student that learns from the labels and a teacher's softened probabilities (Hinton et al., 2015)."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2

from visionrig.augment import Normalize
from visionrig.augment.operations import rescales
from visionrig.augment.pipeline import Pipeline
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.streams import Batches, Stream, Together
from visionrig.errors import UserError
from visionrig.models.layers import Normalizing
from visionrig.ranges import Fraction
from visionrig.runs.checkpoints import weights_sha256
from visionrig.tasks.classification import Classification
from visionrig.tasks.features import fit_to_features

_FITTED_IMAGES, _FITTED_DECAY = 100, 0.01
_LUMA = 0.299, 0.587, 0.114


class Conversion(Normalizing):
    """From images that are normalised for one model to the size, channels and statistics of another."""

    def __init__(
        self, source: Normalize, target: Normalize, shape: Sequence[int], interpolation: str
    ) -> None:
        super().__init__(target)
        self.source = source
        self.shape = shape
        self.mode = "bilinear" if interpolation in ("bilinear", "nearest") else "bicubic"
        self.luma = nn.Buffer(torch.tensor(_LUMA)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        channels, *sides = self.shape
        pixels = self.source.inverse(images)
        if pixels.shape[1] > channels:
            pixels = (pixels * self.luma).sum(1, keepdim=True)
        if list(pixels.shape[2:]) != sides:
            pixels = functional.interpolate(pixels, sides, mode=self.mode, antialias=True).clamp(0, 1)
        return super().forward(pixels.expand(-1, channels, -1, -1))


class Teacher:
    """A model that is shown a student's images, with the same crops and flips, in its own preprocessing."""

    def __init__(self, conversion: Conversion, model: nn.Module, *, needs_head: bool = False) -> None:
        """With `needs_head`, the model's head has yet to be fitted to the classes."""
        self.network = nn.Sequential(conversion, model)
        self.side = min(conversion.shape[1:])
        self.digest = bytes.fromhex(weights_sha256(self.network.state_dict()))
        self.needs_head = needs_head

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of the task, such as its moving average, share their teacher."""
        return self

    def prepared_for(self, feed: Feed) -> Feed:
        """The feed that it gets its images from. Photos that the student shrinks more are read again."""
        ratio = self.side / min(feed.shape[1:])
        if ratio > 1 and not feed.data.in_memory and _can_enlarge(feed.train_pipeline):
            train = _enlarge(feed.train_pipeline, ratio)
            feed = replace(feed, train_pipeline=train, eval_pipeline=_enlarge(feed.eval_pipeline, ratio))
        self.network.to(feed.device).eval().requires_grad_(False)
        if self.needs_head and feed.trains:
            fit_to_features(self.network, feed, _FITTED_IMAGES, _FITTED_DECAY)
        return feed

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return self.network(images).float()


def _can_enlarge(pipeline: Pipeline) -> bool:
    """torchvision's `RandomCrop` would draw an unrelated corner in a larger image."""
    crops = any(isinstance(step, v2.RandomCrop) for step in pipeline.per_image.values())
    return rescales(next(iter(pipeline.steps.values()), None)) and not crops


def _enlarge(pipeline: Pipeline, ratio: float) -> Pipeline:
    """The steps keep their names, and with those their random draws."""

    def enlarge(step: Any) -> Any:
        step = copy.copy(step)
        for name in ("size", "max_size", "padding"):
            if value := getattr(step, name, None):
                scaled = np.rint(np.multiply(value, ratio)).astype(int).tolist()
                setattr(step, name, tuple(scaled) if isinstance(value, tuple) else scaled)
        return step

    per_image = {key: enlarge(step) for key, step in pipeline.per_image.items()}
    batched = {key: enlarge(step) for key, step in pipeline.batched.items()}
    return replace(pipeline, per_image=per_image, batched=batched)


@dataclass(eq=False, repr=False, kw_only=True)
class Distillation(Classification):
    """The teacher is no submodule, so it is neither trained nor saved. Only training needs it."""

    can_resize = False

    teacher: str
    weight: Fraction = 0.9
    temperature: PositiveFloat = 2.0
    trust_code: bool = False
    load_teacher: Callable[[str, bool, Feed], Teacher] | None = None  # from `teacher` and `trust_code`

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.loaded_teacher: Teacher | None = None
        self.taught_by: Tensor = nn.Buffer(torch.zeros(32, dtype=torch.uint8))  # the teacher's digest

    def stream(self, feed: Feed) -> Stream:
        """The first call loads the teacher. A checkpoint then brings the digest that the run began with."""
        if self.loaded_teacher is None:
            assert self.load_teacher
            self.loaded_teacher = self.load_teacher(self.teacher, self.trust_code, feed)
            self.taught_by.copy_(torch.tensor(list(self.loaded_teacher.digest)))
        if bytes(self.taught_by.tolist()) != self.loaded_teacher.digest:
            raise UserError(f"{self.teacher} has other weights than when this run began. Use another name.")
        own = self.loaded_teacher.prepared_for(feed)
        return Together([source.training() for source in ([feed] if own is feed else [feed, own])])

    def forward(self, batch: Batches, progress: float) -> dict[str, Tensor]:
        assert self.loaded_teacher
        logits = self.logits(batch.parts[0].images)
        taught = self.loaded_teacher(batch.parts[-1].images)
        values = self.supervise(logits, batch.parts[0].targets)
        student, teacher = ((scores / self.temperature).log_softmax(1) for scores in (logits, taught))
        divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
        divergence = divergence * self.temperature**2  # The gradient then has one size at any temperature.
        loss = (1 - self.weight) * values["loss"] + self.weight * divergence
        return {**values, "loss": loss, "distillation": divergence}
