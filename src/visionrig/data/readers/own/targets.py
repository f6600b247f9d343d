"""From what one pass over a dataset has noted of each target, to the set's classes and targets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from natsort import natsorted

from visionrig.augment.placement import Size
from visionrig.data.readers.own.items import Annotator, as_numbers, mask_values, object_labels
from visionrig.data.targets.kind import LazyColumn, TargetKind
from visionrig.data.targets.label_sets import LABEL_SETS, rarest
from visionrig.data.targets.labels import (
    LABELS,
    NO_CLASS,
    class_names,
    class_numbers,
    distinct_names,
    label_text,
)
from visionrig.data.targets.masks import IGNORED, MASKS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.data.targets.poses import KEYPOINTS, Skeleton, numbered_points
from visionrig.errors import UserError

Fields = dict[str, Any]  # of an `ImageSet`


def note_of(target: Any, kind: TargetKind, size: Size) -> Any:
    """What the scan keeps of a target, in a form that JSON can hold."""
    if kind == MASKS:
        return np.flatnonzero(np.bincount(mask_values(target, size).clip(min=-1).ravel() + 1)[1:]).tolist()
    if kind.spatial:
        has_points = kind == KEYPOINTS and len(target["keypoints"])
        return np.unique(object_labels(target)).tolist(), len(target["keypoints"][0]) if has_points else 0
    if kind == LABELS:
        if as_numbers(target).size != 1:
            raise UserError("The dataset gives one label for some images, and not for others.")
        return label_text(as_numbers(target).item())
    return None if target is None else as_numbers(target).astype(float).ravel().tolist()


def label_fields(notes: Sequence[str], rows: Mapping[str, np.ndarray], dataset: Any) -> Fields:
    classes = class_names({part: [notes[row] for row in rows[part]] for part in rows}, "The dataset")
    labels = class_numbers(notes, classes)
    fractions = [name for name in classes if name.lstrip("-").replace(".", "", 1).isdigit() and "." in name]
    own = getattr(dataset, "classes", None)
    if own is not None and all(name.isdigit() and int(name) < len(own) for name in classes):
        names = distinct_names(map(str, own))
        classes = [names[int(name)] for name in classes]
    doubt = None
    if fractions:
        doubt = f"The dataset has labels such as {fractions[0]}. For numbers, use task=regression."
    return {"labels": labels, "classes": classes, "doubt": doubt}


def row_fields(notes: Sequence[Any], kind: TargetKind, dataset: Any) -> Fields:
    """For label sets, numbers, and images without any target."""
    zeros = np.zeros(len(notes), np.int64)
    if kind not in (LABEL_SETS, NUMBERS):
        return {"labels": zeros, "classes": [NO_CLASS]}
    if len(set(map(np.size, notes))) > 1 or not np.isfinite(targets := np.array(notes, float)).all():
        raise UserError("The dataset must give as many finite numbers for each image as for any other.")
    own = list(getattr(dataset, "classes", ()))
    classes = distinct_names(map(str, own if len(own) == targets.shape[1] else range(targets.shape[1])))
    if kind == NUMBERS:
        return {"labels": zeros, "classes": classes, "targets": targets}
    if not np.isin(targets, (0, 1)).all():
        raise UserError("The dataset's targets are not all 0 or 1. For numbers, use task=regression.")
    return {"labels": rarest(targets), "classes": classes, "targets": targets.astype(bool)}


def spatial_fields(
    notes: Sequence[Any], kind: TargetKind, dataset: Any, read: Callable[[int], tuple[Any, Size]]
) -> Fields:
    """`read` gives a row's target, and the size of its image."""
    own = distinct_names(map(str, getattr(dataset, "classes", ())))
    skeleton = None
    if kind == MASKS:
        classes, numbers = _mask_classes(set().union(*notes), own)
    else:
        classes, numbers = _object_classes(natsorted(set().union(*(labels for labels, _ in notes))), own)
    if kind == KEYPOINTS:
        count = max(count for _, count in notes)
        skeleton = Skeleton.named(list(getattr(dataset, "keypoint_names", numbered_points(count))))
    targets = LazyColumn(Annotator(read, kind, numbers, skeleton), range(len(notes)))
    targets[0]  # A target that cannot be read is refused now.
    return {"labels": np.zeros(len(notes), np.int64), "classes": classes, "targets": targets}


def _mask_classes(values: set[int], own: list[str]) -> tuple[list[str], dict[Any, int]]:
    """255 is ignored, unless it is all that the masks mark."""
    if values == {0, IGNORED}:
        return own if len(own) == 2 else ["background", *(own[:1] or ["object"])], {0: 0, IGNORED: 1}
    count = max(values - {IGNORED}, default=0) + 1
    if len(own) == count - 1:
        own = ["background", *own]
    classes = own if len(own) >= count else list(map(str, range(count)))
    return classes, {value: value for value in range(len(classes))}


def _object_classes(labels: list[Any], own: list[str]) -> tuple[list[str], dict[Any, int]]:
    """As in torchvision, 0 is the background, unless an object has that label."""
    if not labels:
        raise UserError("The dataset has no boxes at all.")
    if own and all(isinstance(label, int | float) for label in labels):
        first = int(0 not in labels)
        names = own[1:] if first and ("background" in own[0].lower() or own[0] in ("", "bg", "N/A")) else own
        if labels[-1] - first < len(names):
            return names, {number + first: number for number in range(len(names))}
    return list(map(label_text, labels)), {label: number for number, label in enumerate(labels)}
