"""A `Compose` of albumentations as one of our steps. The library is imported only by its user."""

import copy
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionrig.augment.moving import MovingMask, MovingPoints
from visionrig.augment.normalize import Normalize
from visionrig.augment.placement import TvTensors
from visionrig.errors import UserError

_FILTERS = "min_area", "min_visibility", "min_width", "min_height"


def is_albumentations(step: object) -> bool:
    library = sys.modules.get("albumentations")
    return library is not None and isinstance(step, library.BaseCompose | library.BasicTransform)


def _walk(step: Any) -> Iterator[Any]:
    """The step and all that lie within it."""
    yield step
    for inner in filter(is_albumentations, getattr(step, "transforms", ())):
        yield from _walk(inner)


def split_off_conversion(key: str, step: Any) -> tuple[list[Any], Normalize | None]:
    """The steps but for the last ones that make floats and tensors, and what those do to bytes."""
    library = sys.modules["albumentations"]
    is_whole = type(step) is library.Compose
    steps = list(step.transforms) if is_whole else [step]
    ending: list[Any] = []
    while steps and type(steps[-1]).__name__ in ("ToTensorV2", "Normalize", "ToFloat"):
        ending.insert(0, steps.pop())
    if any(isinstance(inner, library.Normalize) for outer in steps for inner in _walk(outer)):
        raise UserError(f"{key} has steps after its Normalize. Move them in front of it.")
    norm = None
    for last in ending:
        white = norm.scale if norm else 255
        if isinstance(last, library.ToFloat):
            norm = Normalize(0, 1, white / (last.max_value or 255))
        elif isinstance(last, library.Normalize):
            if last.normalization != "standard" or last.p < 1:
                raise UserError(f"{key} must normalise all images alike, by a mean and a std.")
            norm = Normalize(last.mean, last.std, white / last.max_pixel_value)
    return steps, norm


class Albumentations(v2.Transform):
    """Its generators are seeded from torch's at each call, and so by the image's address."""

    def __init__(self, steps: list[Any], original: Any) -> None:
        """Of the `original`'s own settings for targets, only its limits on small boxes are needed."""
        super().__init__()
        library = sys.modules["albumentations"]
        is_whole = type(original) is library.Compose
        boxes = original.processors.get("bboxes") if is_whole else None
        filters = {name: getattr(boxes.params, name) for name in _FILTERS} if boxes else {}
        with warnings.catch_warnings(action="ignore"):  # It warns if no step moves any target.
            self.compose = library.Compose(
                copy.deepcopy(steps),
                library.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, **filters),
                library.KeypointParams("xy", remove_invisible=False),
                p=original.p if is_whole else 1,
            )

    @property
    def sets_size(self) -> bool:
        return any(
            hasattr(step, name)
            for step in _walk(self.compose)
            for name in ("height", "size", "max_size", "min_height")
        )

    @property
    def is_random(self) -> bool:
        """By its steps' names and chances, or else by what they do to some noise."""
        if any(0 < step.p < 1 or "Random" in type(step).__name__ for step in _walk(self.compose)):
            return True
        noise = np.random.default_rng(0).integers(0, 256, (300, 320, 3), np.uint8)
        results = set()
        with suppress(Exception):  # The steps may need larger images.
            for seed in range(3):
                self.compose.set_random_seed(seed)
                results.add(self.compose(image=noise)["image"].tobytes())
        return len(results) > 1

    def forward(self, image: Any, targets: TvTensors | None = None) -> Any:
        self.compose.set_random_seed(int(torch.randint(1 << 31, ())))
        is_raster = isinstance(image, Tensor)
        pixels = image.permute(1, 2, 0).numpy().copy() if is_raster else np.array(image)
        done = self.compose(image=pixels, **_as_arguments(targets or {}))
        result = done["image"]
        if is_raster:
            result = torch.from_numpy(np.atleast_3d(result).copy()).permute(2, 0, 1)
        return result if targets is None else (result, _as_targets(done, targets))


def _point_sets(targets: TvTensors) -> dict[str, Tensor]:
    return {name: own for name, own in targets.items() if isinstance(own, tv_tensors.KeyPoints)}


def _as_arguments(targets: TvTensors) -> dict[str, np.ndarray]:
    """A box has its label as a fifth number, and a point its own number as a third."""
    arguments = {}
    if sets := _point_sets(targets):
        points = np.concatenate([own.numpy().reshape(-1, 2) for own in sets.values()])
        arguments["keypoints"] = np.column_stack([points, np.arange(len(points))])
    if "boxes" in targets:
        arguments["bboxes"] = np.column_stack([targets["boxes"].numpy(), targets["labels"].numpy()])
    if "mask" in targets:
        mask = targets["mask"].numpy()
        # A mask of classes has its true numbers here, so that `fill_mask` means what it does in a script.
        arguments["mask"] = mask - np.uint8(1) if mask.ndim == 2 else np.dstack(list(mask[0]))
    return arguments


def _as_targets(done: dict[str, Any], before: TvTensors) -> TvTensors:
    size = done["image"].shape[:2]
    moved: TvTensors = {}
    if "boxes" in before:
        rows = np.reshape(done["bboxes"], (-1, 5))
        boxes = rows[:, :4].astype(np.float32)
        moved["boxes"] = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size)
        moved["labels"] = torch.from_numpy(rows[:, 4].round().astype(np.int64))
    if "mask" in before:
        layers = np.moveaxis(np.atleast_3d(done["mask"]), 2, 0)
        has_classes = before["mask"].ndim == 2
        moved["mask"] = MovingMask(layers[0] + np.uint8(1) if has_classes else layers[None].copy())
    # A point may have been dropped, or repeated in a mirrored margin. The true one is nearest to the middle.
    rows = np.reshape(done.get("keypoints", ()), (-1, 3))
    rows = rows[np.argsort(-np.abs(rows[:, :2] / size[::-1] - 0.5).max(1), kind="stable")]
    sets = _point_sets(before)
    counts = [own.numel() // 2 for own in sets.values()]
    points = np.full((sum(counts), 2), -np.inf, np.float32)
    points[rows[:, 2].round().astype(int)] = rows[:, :2]
    for (name, own), part in zip(sets.items(), np.split(points, np.cumsum(counts)), strict=False):
        moved[name] = MovingPoints(part.reshape(own.shape), canvas_size=size)
    return moved
