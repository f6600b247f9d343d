"""Running a config's steps: first on one image at a time, then on batches, and last on normalised floats."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from visionrig.augment import geometry, mix, planning, resize
from visionrig.augment.mosaic import Mosaic
from visionrig.augment.normalize import Normalize
from visionrig.augment.operations import Operation, batched_form, is_quick
from visionrig.augment.placement import TvTensors
from visionrig.augment.planning import Steps
from visionrig.augment.tensors import channels_first, channels_last, take
from visionrig.errors import UserError, is_out_of_memory
from visionrig.randomness import Draws, forked_rng, seed_globals, seed_torch
from visionrig.system.threads import map_in_threads

Annotated = tuple[Any, TvTensors]  # The image is a picture, or planes of bytes or of a raster's floats.


@dataclass(frozen=True)
class Pipeline:
    """Images pass through `prepare` (one at a time), `augment` (many batches) and `finish` (one batch).

    Off the per-image path, `fetch` stands in for `prepare`. On a CPU it pads, crops and flips as it reads.
    """

    per_image: Steps
    batched: Steps
    normalize: Normalize
    after_norm: Steps = field(default_factory=dict)
    reason: str = ""  # why images are handled one at a time; empty if they are not
    reference: bool = False  # whether each step is called as it is, even where a quicker form exists
    fixed: int = 0  # how many of the first steps do the same to an annotated image every time
    rest_is_quick: bool = False  # whether only crops and flips follow those
    before_norm: Steps = field(default_factory=dict)  # those of a `Compose` that take floats from 0 to 1

    @property
    def steps(self) -> Steps:
        return {**self.per_image, **self.batched, **self.before_norm, **self.after_norm}

    @property
    def is_per_image(self) -> bool:
        return bool(self.reason)

    @property
    def _shrinks_first(self) -> bool:
        return not self.reference and resize.can_shrink(next(iter(self.per_image.values()), None))

    @property
    def is_threaded(self) -> bool:
        """Whether nearly all of the per-image work is decoding and a first resize, which threads share."""
        rest = list(self.per_image.values())[1:]
        return self.rest_is_quick or (self._shrinks_first and all(map(batched_form, rest)))

    @property
    def only_copies(self) -> bool:
        """Whether the steps give a tensor of bytes the same pixels as they give a picture."""
        return self.rest_is_quick and all(map(is_quick, self.per_image.values()))

    @property
    def mosaic(self) -> Mosaic | None:
        return next((step for step in self.per_image.values() if isinstance(step, Mosaic)), None)

    def describe(self) -> str:
        def names(steps: Steps) -> list[str]:
            return [key.rpartition(".")[2] for key, step in steps.items() if getattr(step, "p", 1) != 0]

        stages = [*names(self.batched), *(f"{name} (per image)" for name in names(self.before_norm))]
        stages.append("normalise")
        for key, step in self.after_norm.items():
            is_batched = self._form_after_norm(step) or mix.takes_labels(step)
            stages.append(key.rpartition(".")[2] + ("" if is_batched else " (per image)"))
        tail = ", ".join(stages)
        if not self.is_per_image:
            return f"batched path ({tail})"
        head = ", ".join(names(self.per_image)) or "reading"
        return f"per-image path ({head}), because {self.reason}; then batched ({tail})"

    def shrinks(self, sizes: np.ndarray, draws: Draws) -> list[float]:
        """How many times smaller each image may be decoded."""
        if not (self._shrinks_first and len(sizes)):
            return [1.0] * len(sizes)
        key, first = next(iter(self.per_image.items()))
        boxes = resize.draw_boxes(first, sizes, draws.at(key)).tolist()
        return [resize.shrink_for(first, box) for box in boxes]

    def prepare(self, openers: Sequence[resize.Opener], sizes: np.ndarray, draws: Draws) -> list[Tensor]:
        """Run the per-image steps. The result is one uint8 batch, or batches of one if sizes differ."""
        if not openers:
            return []
        steps = list(self.per_image.items())
        images: Iterable[resize.Pixels] = (opener() for opener in openers)
        if self._shrinks_first:
            key, first = steps.pop(0)
            with _blaming(key, first):
                boxes = resize.draw_boxes(first, sizes, draws.at(key)).tolist()
                open_resized = partial(resize.open_resized, first)
                threads = torch.get_num_threads()
                images = map_in_threads(open_resized, openers, sizes.tolist(), boxes, threads=threads)
        seeds = [draws.at(key).keys for key, _ in steps]
        arrays = []
        with forked_rng():
            for row, image in enumerate(images):
                for (key, step), seed in zip(steps, seeds, strict=True):
                    seed_globals(seed[row])
                    image = _run(key, step, image)
                arrays.append(as_array(image))
        alike = len({array.shape for array in arrays}) == 1
        return [torch.from_numpy(np.stack(group)) for group in ([arrays] if alike else zip(arrays))]

    def run_fixed(self, sample: Annotated) -> Annotated:
        """The first steps for an image with its targets. They draw nothing, so threads can share them."""
        for key, step in list(self.per_image.items())[: self.fixed]:
            sample = _run_with_targets(key, step, sample)
        return sample

    def run_random(self, samples: Sequence[Annotated], draws: Draws) -> list[Annotated]:
        """The steps that follow `run_fixed`. The samples are left as they are, so that they can be kept."""
        samples = [sample if self.rest_is_quick else copy.deepcopy(sample) for sample in samples]
        with forked_rng():
            for key, step in list(self.per_image.items())[self.fixed :]:
                # Seeding numpy and `random` takes as long as a crop, which draws from torch alone.
                seed = seed_torch if is_quick(step) else seed_globals
                for number, address in enumerate(draws.at(key).keys):
                    seed(address)
                    samples[number] = _run_with_targets(key, step, samples[number])
        return samples

    def fetch(self, source: Tensor, rows: np.ndarray, draws: Draws) -> tuple[Tensor, "Pipeline"]:
        """Some images of a set that is one array, and the pipeline that they have yet to pass."""
        keys, steps = list(self.batched), list(self.batched.values())
        if source.is_cpu and (count := geometry.count_fusable(steps, source.shape[1:3])):
            own_draws = [draws.at(key) for key in keys[:count]]
            images = geometry.fetch_fused(source, rows, steps[:count], own_draws)
            return images, replace(self, batched={key: self.batched[key] for key in keys[count:]})
        return take(source, rows), self

    def augment(self, groups: Sequence[Tensor], draws: Draws) -> Tensor:
        """Run the batched steps on what `prepare` gave, or on one batch straight from an array."""
        if len(groups) > 1:
            singles = [self.augment([image], draws[row : row + 1]) for row, image in enumerate(groups)]
            shapes = {" × ".join(map(str, image.shape[1:])) for image in singles}
            if len(shapes) > 1:
                raise UserError(
                    f"The aug steps give images of different shapes ({' and '.join(sorted(shapes)[:2])}), "
                    "which cannot form a batch. End them with a crop, or resize to [height, width]."
                )
            return torch.cat(singles)
        images = groups[0]
        for key, step in self.batched.items():
            operation = batched_form(step)
            assert operation is not None
            with _blaming(key, step):
                images = operation(step, images, draws.at(key))
        return images

    def finish(self, images: Tensor, labels: Tensor, classes: int, draws: Draws) -> tuple[Tensor, Tensor]:
        """Normalise one batch into channels-last [N, C, H, W], and run the steps that come after that."""
        for key, step in self.before_norm.items():
            with _blaming(key, step, on_floats=True):
                images = _one_by_one(step, images / 255, draws.at(key)) * 255
        images = self.normalize(images)
        mixers = [step for step in self.after_norm.values() if isinstance(step, mix.LABEL_MIXERS)]
        for key, step in self.after_norm.items():
            with _blaming(key, step, on_floats=True):
                if isinstance(step, mix.LABEL_MIXERS):
                    if step is mixers[0]:
                        images, labels = mix.mix_labels(mixers, images, labels, classes, draws)
                elif key in self._batch_steps:
                    images, labels = mix.run_batch_step(key, step, images, labels, classes, draws)
                elif operation := self._form_after_norm(step):
                    images = operation(step, images, draws.at(key))
                else:
                    images = _one_by_one(step, images, draws.at(key))
        return channels_first(images), labels

    @cached_property
    def _batch_steps(self) -> list[str]:
        return [key for key, step in self.after_norm.items() if mix.is_batch_step(step)]

    def without_batch_steps(self) -> "Pipeline":
        """For looking at a few images, which a step that expects a whole batch may not take."""
        kept = {key: step for key, step in self.after_norm.items() if key not in self._batch_steps}
        return replace(self, after_norm=kept)

    def _form_after_norm(self, step: object) -> Operation | None:
        needs_batch = isinstance(step, mix.RandomPatch)
        return batched_form(step, normalized=True) if needs_batch or not self.reference else None


def plan(
    steps: Steps,
    normalize: Normalize,
    after_norm: Steps | None = None,
    *,
    in_memory: bool,
    reference: bool = False,
    spatial: bool = False,
    bands: int = 0,
    before_norm: Steps | None = None,
) -> Pipeline:
    """Batch the longest tail of steps that have a batched form, once images are of one size.

    `bands` is the number of channels if the images are rasters, which take the steps one at a time.
    """
    before_norm, after_norm = before_norm or {}, after_norm or {}
    planning.check_steps(steps, spatial, bands)
    if spatial:
        planning.check_targets_stay_valid({**before_norm, **after_norm})
        count, reason = len(steps), "targets move with each image"
    elif bands:
        count, reason = len(steps), "the images are deep or have bands"
    elif reference:
        count, reason = len(steps), "of loader=reference"
    else:
        count, reason = planning.count_per_image(steps, in_memory)
    items = list(steps.items())
    head, tail = dict(items[:count]), dict(items[count:])
    is_plain = reference or spatial or bool(bands)
    planning.check_per_image({**head, **after_norm} if is_plain else head, reason)
    pipeline = Pipeline(head, tail, normalize, after_norm, reason, is_plain, before_norm=before_norm)
    if spatial and (pipeline.mosaic or not reference):
        fixed = planning.count_fixed(steps)
        return replace(pipeline, fixed=fixed, rest_is_quick=all(is_quick(step) for _, step in items[fixed:]))
    return pipeline


def _run(key: str, step: Any, image: Any) -> Any:
    with _blaming(key, step):
        if isinstance(image, Tensor):
            return _as_planes(step(image), key)
        return _as_picture(step(resize.to_picture(image)), key)


def _run_with_targets(key: str, step: Any, sample: Annotated) -> Annotated:
    with _blaming(key, step):
        image, targets = step(*sample)
    if not isinstance(sample[0], Tensor):
        return _as_picture(image, key), targets
    return _as_planes(image, key) if sample[0].is_floating_point() else image, targets


def as_array(image: Any) -> np.ndarray:
    """[H, W, C] from 0 to 255, in bytes or, for a raster, in floats."""
    if isinstance(image, Tensor):
        values = image.as_subclass(Tensor).numpy().transpose(1, 2, 0)
        return values * np.float32(255) if image.is_floating_point() else values
    return np.atleast_3d(np.asarray(image))


def _as_planes(image: Any, key: str) -> Tensor:
    if not (isinstance(image, Tensor) and image.is_floating_point() and image.ndim == 3):
        raise UserError(
            f"{key} must return a [C, H, W] tensor of floats, as these images are deep or have bands."
        )
    return tv_tensors.Image(image.float())


def _one_by_one(step: Any, images: Tensor, draws: Draws) -> Tensor:
    results = []
    with forked_rng():
        for image, seed in zip(channels_first(images).cpu(), draws.keys, strict=True):
            seed_globals(seed)
            results.append(step(image))
    if isinstance(results[0], tuple):
        raise UserError("A step that takes a batch and its targets must require both, without any default.")
    if getattr(results[0], "ndim", 0) != 3:
        raise UserError(f"The step {step!r:.60} must return a [C, H, W] tensor. Let the model flatten it.")
    return channels_last(torch.stack(results)).to(images.device)


def _as_picture(image: Any, key: str) -> Image.Image:
    """Hand every step a PIL image: torchvision would skip a numpy array in silence."""
    if isinstance(image, Tensor) and image.dtype == torch.uint8 and image.ndim == 3:
        image = image.permute(1, 2, 0).numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        image = resize.to_picture(image)
    if isinstance(image, Image.Image) and image.mode in ("L", "RGB"):
        return image
    kind = getattr(image, "dtype", None) or getattr(image, "mode", None) or type(image).__name__
    raise UserError(
        f"{key} returned {kind}, not a grey or RGB image of bytes. visionrig converts to float and "
        "normalises by itself; a step that needs floats belongs under aug.after_norm."
    )


@contextmanager
def _blaming(key: str, step: object, on_floats: bool = False) -> Iterator[None]:
    """A stock step fails only for its settings. A user's own step keeps its traceback."""
    try:
        yield
    except (ValueError, TypeError, IndexError, RuntimeError, AttributeError) as error:
        stock = type(step).__module__.startswith(("torchvision.", "visionrig."))
        if stock and not is_out_of_memory(error):
            raise UserError(f"{key} cannot run on these images: {error}") from error
        if not on_floats:
            error.add_note(
                f"{key} was given a PIL image. A step for float tensors belongs under aug.after_norm."
            )
        raise
