"""A point on each thing that is to be counted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image, ImageDraw
from torchvision import tv_tensors

from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.masks import Mask
from visionrig.data.targets.spatial import Annotation, SpatialKind, line_width

POINTS = SpatialKind("points")


@dataclass(frozen=True)
class Points(Annotation):
    points: np.ndarray  # float32 [K, 2]
    mask: np.ndarray | None = None  # after the aug steps: 0 on the image's own pixels, and IGNORED on padding

    def to_tv_tensors(self, size: Size) -> TvTensors:
        blank = Mask(np.zeros(size, np.uint8) if self.mask is None else self.mask).to_tv_tensors(size)
        return blank | {"points": tv_tensors.KeyPoints(self.points.copy(), canvas_size=size)}

    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        """Points that have left the image are dropped."""
        points = moved["points"].numpy()
        # torchvision mirrors x to W - 1 - x, so a point may land just under 0.
        inside = ((points > -1) & (points < size[::-1])).all(1)
        return replace(self, points=points[inside], mask=moved["mask"].numpy() - np.uint8(1))

    def joined(self, others: Sequence[Self]) -> Self:
        pieces = self, *others
        mask = np.minimum.reduce([np.asarray(own.mask) for own in pieces])
        return replace(self, points=np.concatenate([own.points for own in pieces]), mask=mask)

    def draw(self, picture: Image.Image, scale: float, classes: Sequence[str]) -> None:
        pen = ImageDraw.Draw(picture)
        radius = 2 * line_width(picture)
        for x, y in (self.points * scale).tolist():
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), "red", "white")

    @property
    def is_empty(self) -> bool:
        return not len(self.points)

    def classes_shown(self) -> np.ndarray:
        return np.zeros(1, np.int64)

    def renumbered(self, table: np.ndarray) -> Self:
        return self
