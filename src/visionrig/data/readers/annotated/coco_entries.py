"""What COCO's JSON says of one image: the classes, boxes, masks and keypoints of its objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco

from visionrig.augment.placement import Size
from visionrig.data.readers.annotated.checking import (
    IN_FRACTIONS,
    are_fractions,
    around_rotated,
    as_corners,
    turn_boxes,
)
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.masks import Mask
from visionrig.data.targets.poses import VISIBLE, Poses, Skeleton, numbered_points, usual_areas
from visionrig.data.targets.run_lengths import from_segmentation
from visionrig.errors import UserError
from visionrig.ranges import BoxFormat


@dataclass(frozen=True)
class Entry:
    """What a file says of one image."""

    source: str  # the file, and the image's name in it
    stated_size: tuple[Any, Any]
    objects: list[dict[str, Any]]
    categories: dict[Any, dict[str, Any]]  # by id

    @property
    def names(self) -> list[str | None]:
        """Each object's class, or None if its category is unknown."""
        ids = (thing.get("category_id") for thing in self.objects)
        kinds = (self.categories.get(key) if isinstance(key, int | str) else None for key in ids)
        return [None if kind is None else kind["name"] for kind in kinds]

    @property
    def has_size(self) -> bool:
        return all(isinstance(side, int | float) and side > 0 for side in self.stated_size)

    @cached_property
    def boxes(self) -> Any:
        """[K, 4] as they are written, or None if some object has no such."""
        try:
            return np.array([thing["bbox"] for thing in self.objects], float).reshape(len(self.objects), 4)
        except (KeyError, TypeError, ValueError):
            return None

    @property
    def crowds(self) -> np.ndarray:
        """CVAT, which gives each object the attribute `occluded`, marks every painted mask as a crowd."""
        is_marked = [bool(thing.get("iscrowd")) for thing in self.objects]
        is_from_cvat = ["occluded" in (thing.get("attributes") or ()) for thing in self.objects]
        return np.array(is_marked, bool) & ~np.array(is_from_cvat, bool)

    @property
    def rotations(self) -> list[float]:
        """In degrees, as CVAT gives them."""
        attributes = (thing.get("attributes") for thing in self.objects)
        values = (own.get("rotation") if isinstance(own, dict) else 0 for own in attributes)
        return [value if isinstance(value, int | float) and value is not True else 0 for value in values]

    def labels(self, classes: list[str]) -> np.ndarray:
        names = self.names
        if None in names:
            unknown = self.objects[names.index(None)].get("category_id")
            raise UserError(f"{self.source}: the category_id {unknown} is not among the categories")
        return np.array([classes.index(str(name)) for name in names], np.int64)

    def read_boxes(self, classes: list[str], box_format: BoxFormat) -> Boxes:
        labels = self.labels(classes)
        if self.boxes is None:
            raise UserError(f"{self.source}: each object needs a bbox of four numbers")
        corners = around_rotated(as_corners(self.boxes, box_format), self.rotations)
        return Boxes(corners, labels, crowds=self.crowds)

    def read_run_lengths(self, size: Size) -> list[Any]:
        if not all(thing.get("segmentation") for thing in self.objects):
            raise UserError(f"{self.source}: an object has no segmentation, which a mask needs")
        masks = [from_segmentation(thing["segmentation"], size) for thing in self.objects]
        if None in masks:
            raise UserError(
                f"{self.source}: a segmentation is neither polygons nor run lengths for an image of this size"
            )
        return masks

    def read_masks(self, size: Size, turn: Image.Transpose | None) -> list[bytes]:
        """`size` is that of the upright image."""
        if turn is None:
            return [mask["counts"] for mask in self.read_run_lengths(size)]
        pictures = (Image.fromarray(coco.decode(mask)) for mask in self.read_run_lengths(size[::-1]))
        return [coco.encode(np.asfortranarray(picture.transpose(turn)))["counts"] for picture in pictures]


def draw_mask(region: tuple[Any, ...]) -> Mask:
    """From the size that was drawn on, each object's label and run lengths, and any turn to upright."""
    size, objects, *turns = region
    mask = np.zeros(size, np.uint8)
    for label, outline in sorted(objects, key=lambda pair: -int(coco.area(pair[1]))):
        mask[coco.decode(outline).astype(bool)] = label
    return Mask(np.array(Image.fromarray(mask).transpose(*turns)) if turns else mask)


class KeypointReader:
    """The set's points are those of all its categories together. One name is one point in all of them."""

    def __init__(self, entries: Sequence[Entry], source: object) -> None:
        by_file = {id(entry.categories): entry.categories.values() for entry in entries}
        categories = [kind for own in by_file.values() for kind in own]
        objects = (thing for entry in entries for thing in entry.objects)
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

    def read(self, boxes: Boxes, entry: Entry, size: Size, turn: Image.Transpose | None) -> Poses:
        table = np.zeros((len(entry.objects), len(self.skeleton.names), 3))
        for row, thing in zip(table, entry.objects, strict=True):
            if thing.get("keypoints"):
                places = self._places[id(entry.categories[thing["category_id"]])]
                row[places] = _read_points(thing["keypoints"], len(places), entry.source)
        points = table[..., :2]
        if turn is not None:
            points = turn_boxes(np.tile(points.reshape(-1, 2), 2), turn, size)[:, :2].reshape(points.shape)
        written = (thing.get("area") for thing in entry.objects)
        stated = np.array([area if isinstance(area, int | float) else 0 for area in written], float)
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
