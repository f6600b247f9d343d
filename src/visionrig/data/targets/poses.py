"""Named points on each object, beside its box and class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image, ImageDraw

from visionrig.augment.moving import MovingPoints
from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.boxes import Boxes, ObjectKind
from visionrig.data.targets.sides import Mirroring, has_sides, opposites
from visionrig.data.targets.spatial import Ink, line_width
from visionrig.errors import UserError

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet

ABSENT, VISIBLE = 0, 2  # COCO's flags. 1 is for a point that is placed, but covered.

_FILLED = 0.53  # the share of its box that one of COCO's people covers, on average


@dataclass(frozen=True)
class Skeleton:
    names: Sequence[str]
    opposites: Sequence[int] | None = None  # what a mirror makes of each point, if that is known
    limbs: Sequence[Sequence[int]] = ()  # pairs of points, which pictures join

    @classmethod
    def named(cls, names: Sequence[str], limbs: Sequence[Sequence[int]] = ()) -> Self:
        """Names without any left or right may still have sides, as numbers do."""
        pairs = opposites(names, initials=True)
        return cls(list(names), pairs if has_sides(pairs) else None, limbs)

    def with_opposites(self, flip_idx: Any, source: object) -> Self:
        count = len(self.names)
        is_list = isinstance(flip_idx, list) and sorted(map(str, flip_idx)) == sorted(map(str, range(count)))
        if not is_list:
            raise UserError(f"{source}: flip_idx must list the numbers of the {count} keypoints, each once.")
        pairs = list(map(int, flip_idx))
        # Tools that know of no pairs list each point as its own opposite.
        return replace(self, opposites=pairs) if has_sides(pairs) else self

    @property
    def is_named(self) -> bool:
        return list(self.names) != numbered_points(len(self.names))


def skeleton_of(data: "ImageSet") -> Skeleton:
    return data.targets[np.concatenate(list(data.parts.values()))[0]].skeleton


class _Keypoints(ObjectKind):
    def sides(self, data: "ImageSet") -> Mirroring:
        if skeleton_of(data).opposites is None:
            doubt = "neither flip_idx nor the keypoints' names say which are opposite"
            return Mirroring(matter=True, doubt=doubt)
        return super().sides(data)._replace(matter=True)


KEYPOINTS = _Keypoints("keypoints")


def numbered_points(count: int) -> list[str]:
    return [f"point{number + 1}" for number in range(count)]


def usual_areas(boxes: np.ndarray) -> np.ndarray:
    """For objects of which only the boxes are known."""
    return _FILLED * (boxes[:, 2:] - boxes[:, :2]).prod(1).astype(float)


@dataclass(frozen=True, kw_only=True)
class Poses(Boxes):
    points: np.ndarray  # float32 [K, P, 2]
    flags: np.ndarray  # uint8 [K, P]
    skeleton: Skeleton
    areas: np.ndarray | None = None  # [K] of true objects, by whose size a point's error is judged
    point_scores: np.ndarray | None = None  # [K, P], for predicted points

    @classmethod
    def of(
        cls, boxes: Boxes, points: np.ndarray, flags: np.ndarray, skeleton: Skeleton, areas: np.ndarray
    ) -> Self:
        points = np.where(flags[..., None], points, 0).astype(np.float32)
        return cls(**vars(boxes), points=points, flags=flags.astype(np.uint8), skeleton=skeleton, areas=areas)

    @classmethod
    def guessed(cls, boxes: Boxes, points: np.ndarray, scores: np.ndarray, skeleton: Skeleton) -> Self:
        flags = np.where(scores > 0.5, VISIBLE, 0).astype(np.uint8)
        return cls(**vars(boxes), points=points, flags=flags, skeleton=skeleton, point_scores=scores)

    @property
    def are_bare(self) -> np.ndarray:
        """Which objects have no point at all."""
        return np.count_nonzero(self.flags, axis=1) == 0

    def to_tv_tensors(self, size: Size) -> TvTensors:
        points = MovingPoints(self.points.copy(), canvas_size=size)
        return self.numbered().to_tv_tensors(size) | {"points": points}

    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        """A point that has left the image is absent."""
        points = moved["points"].numpy()
        flags = self.flags * ((points >= 0) & (points <= size[::-1])).all(2)
        poses = replace(self, points=np.where(flags[..., None], points, 0), flags=flags, areas=None)
        return poses.at(self.numbered().from_tv_tensors(moved, size))

    def placed(self, start: np.ndarray, size: Size) -> Self:
        return Boxes.placed(replace(self, points=(self.points + start).astype(np.float32)), start, size)

    def mirrored(self, classes: Sequence[int]) -> Self:
        order = self.skeleton.opposites
        return replace(super().mirrored(classes), points=self.points[:, order], flags=self.flags[:, order])

    def draw_object(self, picture: Image.Image, scale: float, number: int, ink: Ink) -> None:
        """Of two opposite points, the first is white and the second black."""
        super().draw_object(picture, scale, number, ink)
        pen = ImageDraw.Draw(picture)
        points, flags = self.points[number] * scale, self.flags[number]
        for limb in map(list, self.skeleton.limbs):
            if flags[limb].all():
                pen.line(points[limb].ravel().tolist(), ink, line_width(picture))
        for point in np.flatnonzero(flags).tolist():
            other = self.skeleton.opposites[point] if self.skeleton.opposites else point
            fill = ink if other == point else "white" if point < other else "black"
            pen.circle(points[point].tolist(), 1.5 + line_width(picture), fill, ink)
