"""What COCO's JSON says of an object beyond its box: its mask, or its keypoints."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from visionrig.augment.placement import Size
from visionrig.data.readers.annotated.checking import IN_FRACTIONS, are_fractions, turn_boxes
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.poses import VISIBLE, Poses, Skeleton, numbered_points, usual_areas
from visionrig.data.targets.run_lengths import from_segmentation
from visionrig.errors import UserError

Objects = Sequence[Mapping[str, Any]]


def read_run_lengths(objects: Objects, size: Size, source: str) -> list[Any]:
    masks = [from_segmentation(thing.get("segmentation"), size) for thing in objects]
    if not all(thing.get("segmentation") for thing in objects):
        raise UserError(f"{source}: an object has no segmentation, which a mask needs")
    if None in masks:
        raise UserError(
            f"{source}: a segmentation is neither polygons nor run lengths for an image of this size"
        )
    return masks


def read_masks(objects: Objects, size: Size, turn: Image.Transpose | None, source: str) -> list[bytes]:
    """`size` is that of the upright image."""
    if turn is None:
        return [mask["counts"] for mask in read_run_lengths(objects, size, source)]
    pictures = map(Image.fromarray, map(coco.decode, read_run_lengths(objects, size[::-1], source)))
    return [coco.encode(np.asfortranarray(picture.transpose(turn)))["counts"] for picture in pictures]


def draw_mask(region: tuple[Any, ...]) -> np.ndarray:
    """From the size that was drawn on, each object's label and run lengths, and any turn to upright."""
    size, objects, *turns = region
    mask = np.zeros(size, np.uint8)
    for label, outline in sorted(objects, key=lambda pair: -int(coco.area(pair[1]))):
        mask[coco.decode(outline).astype(bool)] = label
    return np.array(Image.fromarray(mask).transpose(*turns)) if turns else mask


class KeypointReader:
    """The set's points are those of all its categories together. One name is one point in all of them."""

    def __init__(self, categories: Objects, objects: Objects, source: object) -> None:
        given = [thing["keypoints"] for thing in objects if isinstance(thing.get("keypoints"), list)]
        count = max(map(len, given), default=0) // 3
        if not count:
            raise UserError(f"No object in {source} has keypoints.")
        self._unnamed = [] if any(kind.get("keypoints") for kind in categories) else numbered_points(count)
        names = list(dict.fromkeys(name for kind in categories for name in self._names_of(kind)))
        # Two files may list one category's points in different orders.
        self._places = {id(kind): list(map(names.index, self._names_of(kind))) for kind in categories}
        limbs = dict.fromkeys(limb for kind in categories for limb in self._limbs_of(kind))
        self.skeleton = Skeleton.named(names, list(map(list, limbs)))
        stated = categories[0].get("flip_idx")
        if stated and self._names_of(categories[0]) == names:
            self.skeleton = self.skeleton.with_opposites(stated, source)

    def _names_of(self, category: Mapping[str, Any]) -> list[str]:
        names = list(map(str, category.get("keypoints") or self._unnamed))
        return names if len(set(names)) == len(names) else [f"{name}{n + 1}" for n, name in enumerate(names)]

    def _limbs_of(self, category: Mapping[str, Any]) -> list[tuple[int, ...]]:
        """COCO counts their points from 1, and some tools from 0."""
        places = self._places[id(category)]
        limbs = [limb for limb in category.get("skeleton") or () if isinstance(limb, list) and len(limb) == 2]
        numbered = dict(enumerate(places, start=0 if any(0 in limb for limb in limbs) else 1))
        return [
            tuple(numbered[end] for end in limb) for limb in limbs if all(end in numbered for end in limb)
        ]

    def read(
        self,
        boxes: Boxes,
        objects: Objects,
        categories: Mapping[Any, Any],
        size: Size,
        turn: Any,
        source: str,
    ) -> Poses:
        table = np.zeros((len(objects), len(self.skeleton.names), 3))
        for row, thing in zip(table, objects, strict=True):
            if thing.get("keypoints"):
                places = self._places[id(categories[thing["category_id"]])]
                row[places] = _read_points(thing["keypoints"], len(places), source)
        points = table[..., :2]
        if turn is not None:
            points = turn_boxes(np.tile(points.reshape(-1, 2), 2), turn, size)[:, :2].reshape(points.shape)
        stated = np.array(list(map(_stated_area, objects)), float)
        areas = np.where(stated > 0, stated, usual_areas(boxes.boxes))
        return Poses.of(boxes, points, table[..., 2].round().clip(0, VISIBLE), self.skeleton, areas)


def _read_points(values: Any, count: int, source: str) -> np.ndarray:
    """[count, 3]. Some tools write NaN for a point that is absent."""
    try:
        table = np.array(values, float).reshape(count, 3)
    except (TypeError, ValueError):
        raise UserError(
            f"{source}: an object lacks x, y and a flag for each of its {count} keypoints"
        ) from None
    table[~np.isfinite(table).all(1)] = 0
    placed = table[table[:, 2] > 0, :2]
    if len(placed) > 1 and are_fractions(placed):
        raise UserError(f"{source}: a keypoint {IN_FRACTIONS}")
    return table


def _stated_area(thing: Mapping[str, Any]) -> float:
    return thing["area"] if isinstance(thing.get("area"), int | float) else 0
