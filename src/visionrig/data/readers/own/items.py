"""What a dataset's item holds: an image, and a target of one of the kinds that scripts use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionrig.augment.placement import Size
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.instances import INSTANCES, Instances
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS, NO_LABELS
from visionrig.data.targets.masks import IGNORED, MASKS, Mask
from visionrig.data.targets.numbers import NUMBERS
from visionrig.data.targets.poses import ABSENT, KEYPOINTS, VISIBLE, Poses, Skeleton, usual_areas
from visionrig.data.targets.run_lengths import pack
from visionrig.errors import UserError, some

_IMAGE = "image", "img", "pixel_values", "x", "input", "inputs", "data"
_LABEL = "label", "labels", "target", "targets", "y", "class", "class_id"
_MASK = "mask", "masks", "segmentation", "seg", "annotation"
_BOXES = "boxes", "bboxes"
_OBJECT_LABELS = "labels", "label", "class_labels", "classes", "category_ids", "category_id", "cls"
_MOST_BANDS = 4  # beyond which an array that is 1 or 3 long has its channels first


def split_item(item: Any, wanted: str | None = None) -> tuple[Any, Any]:
    """The image, and the target or None."""
    if isinstance(item, Mapping):
        image = _first(item, _IMAGE)
        if image is None:
            raise UserError(
                f"The dataset's dicts have {some(item)}. The image must be under one of: {some(_IMAGE)}."
            )
        keys = _MASK + _LABEL if wanted == MASKS.name else _LABEL + _MASK
        target = item if _first(item, _BOXES) is not None else _first(item, keys)
    elif isinstance(item, tuple | list):
        if len(item) not in (1, 2):
            raise UserError(
                "The dataset must give an image and one target. Only its index or a path may follow."
            )
        image, target = (*item, None)[:2]
    else:
        image, target = item, None
    if isinstance(image, tuple | list) and not isinstance(image[0], list):
        raise UserError(
            "The dataset gives several views of an image. Give one, and the steps of each under aug.views."
        )
    has_bands = isinstance(image, np.ndarray) and image.ndim == 3
    if has_bands and image.shape[0] in (1, 3) and image.shape[2] > _MOST_BANDS:
        image = image.transpose(1, 2, 0)
    if isinstance(target, Mapping) and _first(target, _BOXES) is None:
        if (inner := _first(target, _LABEL + _MASK)) is None or isinstance(inner, Mapping):
            raise UserError(
                f"The dataset's targets have {some(target)}, and neither boxes, a mask nor a label."
            )
        target = inner
    return image, target


def _first(item: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def as_numbers(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def offered_kinds(target: Any) -> list[TargetKind]:
    """What can be learnt from such a target. The usual reading comes first."""
    if target is None:
        return [NO_LABELS]
    if isinstance(target, Mapping):
        return [*[KEYPOINTS] * ("keypoints" in target), BOXES, *[INSTANCES] * ("masks" in target)]
    values = as_numbers(target)
    if values.size == 1 and not isinstance(values.item(), dict):
        return [LABELS, NUMBERS, LABEL_SETS]
    if values.dtype.kind not in "buif" or not values.size:
        raise UserError(
            "The dataset's targets must be labels, rows of numbers, masks, or dicts with boxes and labels. "
            "For the files of COCO and Pascal VOC, use data=PATH."
        )
    if values.ndim > 1:
        return [MASKS]
    return [LABEL_SETS, NUMBERS] if np.isin(values, (0, 1)).all() else [NUMBERS]


def mask_values(target: Any, size: Size) -> np.ndarray:
    """[H, W] whole numbers. A mask with a plane for each class is taken too."""
    if isinstance(target, Image.Image) and target.mode == "1":
        target = target.convert("L")
    values = as_numbers(target)
    if values.ndim == 3 and size in (values.shape[1:], values.shape[:2]):
        planes = values if values.shape[1:] == size else np.moveaxis(values, 2, 0)
        if (planes == planes[0]).all():
            values = planes[0]
        elif np.isin(planes, (0, 1)).all() and planes.sum(0).max() == 1:
            values = np.where(planes.any(0), planes.argmax(0), IGNORED)
    if values.shape != size:
        raise UserError(
            f"The dataset gives a mask of {values.shape} for an image of {size}. "
            "It must have a class number for each pixel."
        )
    if values.dtype.kind == "f" and (values % 1).any():
        raise UserError(
            "The dataset's masks hold fractions. Resize them by the nearest pixel, "
            "and keep them from ToTensor."
        )
    if values.max() > IGNORED:
        raise UserError(
            f"The dataset's masks have the value {values.max()}, and class numbers end at {IGNORED - 1}."
        )
    return values.astype(np.int16)


def object_labels(target: Mapping[str, Any]) -> np.ndarray:
    labels = _first(target, _OBJECT_LABELS)
    if labels is None:
        raise UserError(f"The dataset gives {some(target)}. The boxes' classes must be under 'labels'.")
    return as_numbers(labels).ravel()


@dataclass(frozen=True)
class Annotator:
    """Makes the target of a row into one of our annotations."""

    read: Callable[[int], tuple[Any, Size]]  # a row's target, and the size of its image
    kind: TargetKind
    numbers: Mapping[Any, int]  # of the classes, by the dataset's own labels
    skeleton: Skeleton | None = None

    def __call__(self, row: int) -> Any:
        target, size = self.read(row)
        if self.kind == MASKS:
            values = mask_values(target, size)
            values[values < 0] = IGNORED + 1
            defaults = [-1] * IGNORED + [IGNORED] * 2
            table = np.array([self.numbers.get(value, default) for value, default in enumerate(defaults)])
            return Mask(_require_known(table[values]).astype(np.uint8))
        boxes = self._boxes(target, size)
        if self.kind == INSTANCES:
            masks = as_numbers(target["masks"]).reshape(-1, *size) > 0
            whole = slice(0, None), slice(0, None)
            boxes = Instances.of(boxes, [pack(mask, whole, size) for mask in masks], size)
        elif self.skeleton:
            shape = len(boxes.boxes), len(self.skeleton.names), -1 if len(boxes.boxes) else 2
            points = as_numbers(target["keypoints"]).reshape(shape)
            flags = np.where((points[..., 2:] > 0).all(2), VISIBLE, ABSENT)
            boxes = Poses.of(boxes, points[..., :2], flags, self.skeleton, usual_areas(boxes.boxes))
        return boxes.only((boxes.boxes[:, 2:] > boxes.boxes[:, :2]).all(1))

    def _boxes(self, target: Mapping[str, Any], size: Size) -> Boxes:
        boxes = _first(target, _BOXES)
        if isinstance(boxes, tv_tensors.BoundingBoxes):
            boxes = v2.functional.convert_bounding_box_format(boxes, new_format="XYXY")
        corners, labels = as_numbers(boxes).astype(np.float32), object_labels(target)
        if corners.size != 4 * len(labels):
            raise UserError(
                f"The dataset gives boxes of {corners.shape} for {len(labels)} labels. "
                "A box has four numbers."
            )
        corners = corners.reshape(-1, 4)
        if (corners[:, 2:] < corners[:, :2]).any() or 0 < corners.max(initial=0) <= 1:
            raise UserError(
                f"The dataset gives the box {corners[0].tolist()}. "
                "Boxes must be left, top, right and bottom, in pixels."
            )
        numbers = np.array([self.numbers.get(label, -1) for label in labels.tolist()], np.int64)
        crowds = as_numbers(target.get("iscrowd", ())).ravel() > 0
        if len(crowds) != len(labels):  # A crop may have outdated them.
            crowds = np.zeros(len(labels), bool)
        corners = corners.clip(0, np.tile(size[::-1], 2), dtype=np.float32)
        return Boxes(corners, _require_known(numbers), crowds=crowds)


def _require_known(numbers: np.ndarray) -> np.ndarray:
    if (numbers < 0).any():
        raise UserError(
            "The dataset gives a class that it had not shown before. "
            "List them all in its attribute `classes`."
        )
    return numbers
