"""Masks in which each object has a value or a colour of its own, and the background has 0."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.readers.boxes import BoxFitter
from visionrig.data.readers.mask_codings import ByValue
from visionrig.data.readers.mask_files import Stored, read_mask, survey, surveys_of
from visionrig.data.readers.masks import MASK_PAIRING, MaskFiles, fitting_mask
from visionrig.data.readers.pairs import BadAnnotation, Pairing, checked, with_targets
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.stores import cache
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.masks import IGNORED, MASKS
from visionrig.data.targets.points import POINTS, Points
from visionrig.ranges import ValueRange
from visionrig.system.threads import in_threads

_VOC_FOLDER, _VOID = "segmentationobject", 255  # Pascal VOC outlines its objects with this value.
_OWN_FOLDERS = ("instances", "instance_masks", _VOC_FOLDER, "pedmasks")
_PAIRING = Pairing([*_OWN_FOLDERS, *MASK_PAIRING.folders], MASK_PAIRING.patterns)
_MANY = 5  # objects in one image, beyond which classes would hardly be numbered without a gap


class _Foreground(ByValue):
    def numbers(self, mask: Stored) -> np.ndarray:
        return np.where(mask.values == self.ignore_index, IGNORED, mask.values > 0).astype(np.uint8)


def instance_masks(
    root: str,
    name: str | int = "object",
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """Each object becomes a box or, as the task asks, a point or a part of the foreground."""
    top, parts, files = _PAIRING.files(root)
    surveys = surveys_of(present := sorted(filter(None, files.values())), top)
    sound = [each for each in present if not surveys[each].fault]
    void = _VOID if any(each.parent.name.lower() == _VOC_FOLDER for each in present) else None

    def find_boxes() -> list[list[list[int]]]:
        return list(
            in_threads("Finding objects", lambda row: _boxes(read_mask(sound[row]).values, void), len(sound))
        )

    boxes = dict(
        zip(
            sound,
            cache.cached_value(("instances", str(top), void), find_boxes, cache.stamp(sound)),
            strict=True,
        )
    )

    def check(image: str, size: Size) -> Path:
        if surveys[file := fitting_mask(image, size, files[image], surveys)].is_jpeg:
            raise BadAnnotation(f"{file}: it is a JPEG, which blurs the objects' ids")
        return file

    data, found = checked(parts, top, check, skip_unreadable, value_range)
    if target_kind == MASKS.name:
        coding = _Foreground(["background", str(name)], np.zeros(0), void)
        digest = digest_of(data.digest, *(surveys[file].digest for file in found if file))
        return replace(
            data, kind=MASKS, classes=coding.classes, targets=MaskFiles(found, coding), digest=digest
        )
    corners = [np.array(boxes[file] if file else [], np.float32).reshape(-1, 4) for file in found]
    if target_kind == POINTS.name:
        return with_targets(
            data, POINTS, [str(name)], [Points((each[:, :2] + each[:, 2:] - 1) / 2) for each in corners]
        )
    return BoxFitter().finish(
        data, [str(name)], [Boxes(each, np.zeros(len(each), np.int64)) for each in corners]
    )


def _boxes(values: np.ndarray, void: int | None) -> list[list[int]]:
    from scipy.ndimage import find_objects

    values = np.where(values == void, 0, values)
    ids = np.searchsorted(np.union1d(values, [0]), values)
    return [[across.start, down.start, across.stop, down.stop] for down, across in find_objects(ids)]


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """Ids run from 1 without a gap, and each is one blob. A few classes may look the same."""
    from scipy.ndimage import label

    if not path.is_dir() or not (sample := _PAIRING.sample(path)):
        return []
    kind = wish.kind if wish.kind in (MASKS.name, POINTS.name) else BOXES.name
    reading = Reading("instance_masks", path, str(kind))
    if wish.dataset == "instance_masks" or (wish.kind in (BOXES.name, POINTS.name)):
        return [reading]
    if sample[0].parent.name.lower() in _OWN_FOLDERS and not MASK_PAIRING.sample(path):
        return [reading]
    used = [set(each.values) - {0} for each in map(survey, sample) if not each.fault and not each.is_jpeg]
    counts = set(map(len, used))
    if len(counts) < 2 or max(counts) < 2 or any(each != set(range(1, len(each) + 1)) for each in used):
        return []
    stored = [read_mask(file).values for file in sample[:5] if not survey(file).fault]
    blobs = [label(values == each)[1] for values in stored for each in range(1, min(values.max(), 20) + 1)]
    if not blobs or np.mean(np.equal(blobs, 1)) < 0.6:
        return []
    return [replace(reading, replaces="masks" if max(counts) >= _MANY else "")]
