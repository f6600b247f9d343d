"""What the readers of boxes share: fitting each box into its image, as that is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL.Image import Transpose

from visionrig.augment.placement import Size
from visionrig.data.imageset import UNLABELLED_PART, ImageSet
from visionrig.data.readers.pairs import BadAnnotation, with_targets
from visionrig.data.stores.decode import SIDEWAYS, opened, upright_turn
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.errors import some
from visionrig.system.console import log


@dataclass
class BoxFitter:
    """It keeps count of what it changes, for one warning at the end."""

    strict: bool = False  # refuses a box that overhangs by more than a rounding error, and drops none
    _clipped: list[str] = field(default_factory=list)
    _dropped: list[str] = field(default_factory=list)

    def fit(self, found: Boxes, size: Size, source: object) -> Boxes:
        boxes, sides = found.boxes, np.tile(size[::-1], 2)
        _refuse(
            boxes,
            ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1),
            "has no valid size",
            source,
        )
        clipped, slack = boxes.clip(0, sides), np.maximum(1, sides / 100)
        excess, is_empty = np.abs(boxes - clipped), (clipped[:, 2:] <= clipped[:, :2]).any(1)
        overhangs = (excess > slack).any(1)
        # Such a box is in other units, or was drawn on another image.
        outside = overhangs & (is_empty | (excess > sides).any(1) | self.strict)
        _refuse(boxes, outside, f"lies outside its image of {size[1]} × {size[0]}", source)
        found = replace(found, boxes=clipped.astype(np.float32))
        if self.strict:
            return found
        self._clipped += [str(source)] * int(overhangs.sum())
        self._dropped += [str(source)] * int(is_empty.sum())
        return found.only(np.flatnonzero(~is_empty))

    def finish(self, data: ImageSet, classes: Sequence[str], found: Sequence[Boxes | None]) -> ImageSet:
        changes = {
            "Clipping {:,} boxes that overhang their image": self._clipped,
            "Dropping {:,} boxes of no size": self._dropped,
        }
        for change, sources in changes.items():
            if sources:
                log.warning(
                    f"{change.format(len(sources))}. To mend them, see: {some(sorted(set(sources)), 3, '; ')}"
                )
        data = without_empty_test(data, [bool(each and len(each.boxes)) for each in found])
        return with_targets(data, BOXES, classes, found)


def without_empty_test(data: ImageSet, has_objects: Sequence[bool]) -> ImageSet:
    """A test part in which no image has an object was published without its annotations."""
    test = data.rows("test")
    if not len(test) or any(has_objects[row] for row in test):
        return data
    log.info(f"data: the {len(test):,} test images have no objects, so they are not scored")
    return replace(data, parts={**data.parts, "test": test[:0], UNLABELLED_PART: test})


def _refuse(boxes: np.ndarray, wrong: np.ndarray, fault: str, source: object) -> None:
    if wrong.any():
        left, top, right, bottom = boxes[wrong][0]
        raise BadAnnotation(f"{source}: the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) {fault}")


def turn_to_upright(image: str, stated: Sequence[object], size: Size, source: object) -> Transpose | None:
    """An annotation that states the size before an EXIF turn was drawn on the pixels as they are stored."""
    if None in stated or tuple(stated) == size:
        return None
    if tuple(stated) == size[::-1] and (turn := upright_turn(opened(Path(image).read_bytes()))) in SIDEWAYS:
        return turn
    raise BadAnnotation("{}: it is listed as {} × {}, but is {} × {}".format(source, *stated, *size))


def turned(boxes: np.ndarray, turn: Transpose | None, size: Size) -> np.ndarray:
    """`size` is that of the upright image."""
    if turn is None:
        return boxes
    top, left, bottom, right = boxes.T
    if turn in (Transpose.ROTATE_270, Transpose.TRANSVERSE):
        left, right = size[1] - right, size[1] - left
    if turn in (Transpose.ROTATE_90, Transpose.TRANSVERSE):
        top, bottom = size[0] - bottom, size[0] - top
    return np.stack([left, top, right, bottom], 1)
