"""A mask for each object, beside its box and class. Masks may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from visionrig.augment.moving import MovingMask
from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.boxes import Boxes, ObjectKind
from visionrig.data.targets.run_lengths import as_dict, cut_out, pack
from visionrig.data.targets.spatial import Ink

INSTANCES = ObjectKind("instances")

_OPACITY = 90  # of 255


@dataclass(frozen=True, kw_only=True)
class Instances(Boxes):
    masks: np.ndarray  # [K] of bytes, as run_lengths.py packs them
    size: Size  # of the image

    @classmethod
    def of(cls, boxes: Boxes, masks: Sequence[bytes | str], size: Size) -> Self:
        return cls(**vars(boxes), masks=np.array(masks, bytes), size=size)

    @classmethod
    def around(cls, masks: Sequence[bytes | str], labels: np.ndarray, size: Size) -> Self:
        """Each box is the smallest that holds its mask."""
        bare = cls.of(Boxes(np.zeros((len(masks), 4)), labels), masks, size)
        return replace(bare, boxes=bare.extents)

    @property
    def run_lengths(self) -> list[dict[str, Any]]:
        return [as_dict(mask, self.size) for mask in self.masks]

    @property
    def extents(self) -> np.ndarray:
        starts, sides = np.hsplit(np.reshape(list(map(coco.toBbox, self.run_lengths)), (-1, 4)), 2)
        return np.hstack([starts, starts + sides]).astype(np.float32)

    @property
    def areas(self) -> np.ndarray:
        return np.array(list(map(coco.area, self.run_lengths)), np.int64)

    def to_tv_tensors(self, size: Size) -> TvTensors:
        """The masks travel as maps of their numbers. Only objects that overlap need more than one map."""
        layers = [np.zeros(size, np.int16 if len(self.masks) < 1 << 15 else np.int32)]
        for number in np.flatnonzero(~self.ignored):
            pixels, window = cut_out(self.masks[number], size)
            free = next((layer for layer in layers if not layer[window][pixels].any()), None)
            if free is None:
                layers.append(free := np.zeros_like(layers[0]))
            free[window][pixels] = number + 1
        # The extra axis keeps SanitizeBoundingBoxes from taking the layers for the boxes' own masks.
        return self.numbered().to_tv_tensors(size) | {"mask": MovingMask(np.stack(layers)[None])}

    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        """The box of a turned or cut object shrinks to what is left of its mask."""
        masks: dict[int, bytes] = {}
        for layer in moved["mask"].numpy().reshape(-1, *size):
            masks |= masks_by_id(layer)
        left = self.numbered().from_tv_tensors(moved, size)
        left = left.only(np.isin(left.labels + 1, list(masks)))
        kept = self.of(self.bare().at(left), [masks[number + 1] for number in left.labels.tolist()], size)
        low, high = np.hsplit(kept.extents + np.array([-1, -1, 1, 1], np.float32), 2)
        boxes = kept.boxes.clip(np.tile(low, 2), np.tile(high, 2))
        return replace(kept, boxes=boxes).only((boxes[:, 2:] > boxes[:, :2]).all(1))

    def placed(self, start: np.ndarray, size: Size) -> Self:
        masks = []
        for mask in self.masks:
            pixels, (rows, columns) = cut_out(mask, self.size)
            top, left = rows.start + start[1], columns.start + start[0]
            pixels = pixels[: max(0, size[0] - top), : max(0, size[1] - left)]
            masks.append(pack(pixels, (slice(top, None), slice(left, None)), size))
        return Boxes.placed(self.of(self.bare(), masks, size), start, size)

    def united(self, groups: Sequence[np.ndarray]) -> Self:
        masks = [
            self.masks[own[0]] if len(own) == 1 else coco.merge(self.only(own).run_lengths)["counts"]
            for own in groups
        ]
        return replace(super().united(groups), masks=np.array(masks, bytes))

    def draw_object(self, picture: Image.Image, scale: float, number: int, ink: Ink) -> None:
        from scipy.ndimage import binary_erosion

        pixels, (rows, columns) = cut_out(self.masks[number], self.size, scale)
        opacity = np.where(binary_erosion(pixels), _OPACITY, 255) * pixels
        if pixels.any():
            picture.paste(ink, (columns.start, rows.start), Image.fromarray(opacity.astype(np.uint8)))


def masks_by_id(ids: np.ndarray) -> dict[int, bytes]:
    """From an [H, W] map in which the background is 0, and the objects have small numbers."""
    from scipy.ndimage import find_objects

    windows = enumerate(find_objects(ids), start=1)
    return {number: pack(ids[window] == number, window, ids.shape) for number, window in windows if window}
