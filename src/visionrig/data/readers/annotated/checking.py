"""Reading every image's annotation, reporting the bad ones, and fitting boxes into their images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Transpose

from visionrig.augment.placement import Size
from visionrig.data.imageset import UNLABELLED_PART, ImageSet, digest_of
from visionrig.data.readers.annotated.pairing import Pairs
from visionrig.data.readers.image_files import ReadOptions, from_files
from visionrig.data.stores.decode import SIDEWAYS, opened, upright_turn
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.kind import LazyColumn, TargetKind
from visionrig.data.targets.masks import MASKS
from visionrig.data.targets.spatial import Annotation
from visionrig.errors import UserError, indented, some
from visionrig.ranges import BoxFormat
from visionrig.system.console import log
from visionrig.system.threads import in_threads

T = TypeVar("T")
B = TypeVar("B", bound=Boxes)

_FEW_MISFITS = 0.2  # Objects at an image's edge are often drawn beyond it.
IN_FRACTIONS = "seems to be in fractions of the image's sides. Multiply by those, to give pixels"


def read_annotations(
    pairs: Pairs, read: Callable[[str, Size], T], options: ReadOptions, listed_in: Iterable[Path] = ()
) -> tuple[ImageSet, list[T | None]]:
    """The images, and what `read` makes of each one's path and size. It is None where `read` has refused."""
    parts = {part: images for part, images in pairs.parts.items() if images}
    if "train" not in parts:
        raise UserError(f"{pairs.top} has no training images.")
    data = from_files(parts, pairs.top, options, listed_in=listed_in)
    paths = [image for images in parts.values() for image in images if image not in data.skipped]
    faults = {}

    def attempt(row: int) -> T | None:
        try:
            return read(paths[row], tuple(data.images.sizes[row].tolist()))
        except UserError as error:
            faults[row] = str(error)
            return None

    annotations = list(in_threads("Checking annotations", attempt, len(paths)))
    listed = indented(faults[row] for row in sorted(faults))
    are_all_bad = len(faults) == len(paths)
    if faults and (are_all_bad or not options.skip_unreadable):
        or_skip = "" if are_all_bad else ", or leave those images out with dataset.skip_unreadable=true"
        raise UserError(f"{len(faults):,} images have bad annotations. Mend them{or_skip}.{listed}")
    if faults:
        log.warning(f"Skipping {len(faults):,} images with bad annotations:{listed}")
    kept = {part: np.setdiff1d(rows, list(faults)) for part, rows in data.parts.items()}
    skipped = {**data.skipped, **{paths[row]: fault for row, fault in sorted(faults.items())}}
    return replace(data, parts=kept, skipped=skipped), annotations


def with_targets(
    data: ImageSet, kind: TargetKind, classes: Sequence[str], targets: Sequence[Annotation | None]
) -> ImageSet:
    """For annotations that are small enough to keep in memory."""
    arrays = [array for target in targets if target for array in target.arrays.values()]
    lengths = np.array(list(map(len, arrays)))
    digest = digest_of(data.digest, lengths, *(array for array in arrays if array.size))
    return replace(data, kind=kind, classes=list(classes), targets=targets, digest=digest)


def with_masks(
    data: ImageSet, classes: list[str], masks: LazyColumn, *contents: str | np.ndarray
) -> ImageSet:
    """A mask is made only when it is asked for, so the digest takes the `contents` that decide it."""
    return replace(data, kind=MASKS, classes=classes, targets=masks, digest=digest_of(data.digest, *contents))


class BoxFitter:
    """It keeps count of what it changes, for one warning at the end."""

    def __init__(self) -> None:
        self._clipped: list[str] = []
        self._dropped: list[str] = []

    def fit(self, target: B, size: Size, source: object, turn: Transpose | None = None) -> B:
        boxes = target.boxes if turn is None else turn_boxes(target.boxes, turn, size)
        is_invalid = ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)
        _refuse(boxes[is_invalid], "has no valid size", source)
        if are_fractions(boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]):
            _refuse(boxes, IN_FRACTIONS, source)
        sides = np.tile(size[::-1], 2)
        clipped = boxes.clip(0, sides)
        excess = np.abs(boxes - clipped)
        is_empty = (clipped[:, 2:] <= clipped[:, :2]).any(1)
        overhangs = (excess > _slack(sides)).any(1)
        # Such a box is in other units, or was drawn on another image.
        is_outside = overhangs & (is_empty | (excess > sides).any(1))
        _refuse(boxes[is_outside], f"lies outside its image of {size[1]} × {size[0]}", source)
        self._clipped += [str(source)] * int(overhangs.sum())
        self._dropped += [str(source)] * int(is_empty.sum())
        return replace(target, boxes=clipped.astype(np.float32)).only(np.flatnonzero(~is_empty))

    def finish(
        self,
        data: ImageSet,
        classes: Sequence[str],
        targets: Sequence[Boxes | None],
        kind: TargetKind = BOXES,
    ) -> ImageSet:
        _warn_of(f"Clipping {len(self._clipped):,} boxes that overhang their image", self._clipped)
        _warn_of(f"Dropping {len(self._dropped):,} boxes of no size", self._dropped)
        data = without_empty_test(data, [bool(target and len(target.boxes)) for target in targets])
        return with_targets(data, kind, classes, targets)


def as_corners(boxes: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    if box_format == "xyxy":
        return boxes
    starts = boxes[:, :2] - boxes[:, 2:] / 2 if box_format == "cxcywh" else boxes[:, :2]
    return np.hstack([starts, starts + boxes[:, 2:]])


def choose_box_format(given: BoxFormat, boxes: Sequence[np.ndarray], sizes: ArrayLike) -> BoxFormat:
    """For each image's [K, 4] `bbox` and size: COCO's form, unless only that of two corners fits."""
    if given != "auto":
        return given
    sides = np.repeat(np.reshape(sizes, (-1, 2))[:, ::-1], list(map(len, boxes)), axis=0)
    if not len(sides):
        return "xywh"

    def misfits(box_format: BoxFormat) -> float:
        starts, ends = np.hsplit(as_corners(np.concatenate(boxes), box_format), 2)
        return float(np.mean(((ends < starts) | (ends > sides + _slack(sides))).any(1)))

    with_sizes, with_corners = misfits("xywh"), misfits("xyxy")
    if with_corners <= _FEW_MISFITS / 10 < with_sizes:
        log.info("data: each bbox is read as left, top, right and bottom, as only that fits the images")
        return "xyxy"
    if with_sizes > _FEW_MISFITS and with_sizes * len(sides) > 3:
        raise UserError(
            f"As left, top, width and height, {with_sizes:.0%} of the boxes reach beyond their images, and "
            f"as two corners, {with_corners:.0%} do not fit. Say what a bbox holds with "
            "dataset.box_format=xywh, xyxy or cxcywh."
        )
    return "xywh"


def _slack(sides: np.ndarray) -> np.ndarray:
    """How far a box may overhang through rounding alone."""
    return np.maximum(1, sides / 100)


def are_fractions(coordinates: np.ndarray) -> bool:
    """Whether all of an image's objects lie in its first pixels. A middle plus a width can reach 2."""
    return bool((coordinates < 2).all() and (coordinates % 1).any())


def around_rotated(boxes: np.ndarray, degrees: Sequence[float]) -> np.ndarray:
    """The upright boxes that hold these, once each is turned about its middle. CVAT stores them unturned."""
    angles = np.radians(degrees)[:, None]
    sizes = boxes[:, 2:] - boxes[:, :2]
    growth = (sizes * np.abs(np.cos(angles)) + sizes[:, ::-1] * np.abs(np.sin(angles)) - sizes) / 2
    return boxes + np.hstack([-growth, growth])


def _refuse(boxes: np.ndarray, fault: str, source: object) -> None:
    if len(boxes):
        left, top, right, bottom = boxes[0]
        raise UserError(f"{source}: the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) {fault}")


def _warn_of(change: str, sources: list[str]) -> None:
    if sources:
        log.warning(f"{change}. To mend them, see: {some(sorted(set(sources)), 3, '; ')}")


def without_empty_test(data: ImageSet, has_objects: Sequence[bool]) -> ImageSet:
    """A test part in which no image has an object was published without its annotations."""
    test = data.rows("test")
    if not len(test) or any(has_objects[row] for row in test):
        return data
    log.info(f"data: the {len(test):,} test images have no objects, so they are not scored")
    return replace(data, parts={**data.parts, "test": test[:0], UNLABELLED_PART: test})


def turn_to_upright(image: str, stated: Sequence[object], size: Size, source: object) -> Transpose | None:
    """An annotation that states the size before an EXIF turn was drawn on the pixels as they are stored."""
    if None in stated or tuple(stated) == size:
        return None
    turn = upright_turn(opened(Path(image).read_bytes()))
    if tuple(stated) == size[::-1] and turn in SIDEWAYS:
        return turn
    raise UserError("{}: it is listed as {!r} × {!r}, but is {} × {}".format(source, *stated, *size))


def turn_boxes(boxes: np.ndarray, turn: Transpose, size: Size) -> np.ndarray:
    """`size` is that of the upright image."""
    top, left, bottom, right = boxes.T
    if turn in (Transpose.ROTATE_270, Transpose.TRANSVERSE):
        left, right = size[1] - right, size[1] - left
    if turn in (Transpose.ROTATE_90, Transpose.TRANSVERSE):
        top, bottom = size[0] - bottom, size[0] - top
    return np.stack([left, top, right, bottom], 1)
