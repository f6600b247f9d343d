"""A box and a class for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageDraw
from torchvision import tv_tensors

from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.spatial import Annotation, SpatialKind, line_width
from visionrig.pictures import PALETTE, font

BOXES = SpatialKind("boxes")


@dataclass(frozen=True)
class Boxes(Annotation):
    boxes: np.ndarray  # float32 [K, 4] of left, top, right and bottom
    labels: np.ndarray  # [K]
    scores: np.ndarray | None = None  # [K], for predicted boxes
    crowds: np.ndarray | None = None  # [K]; as in COCO, such a box is not learnt, and counts neither way
    difficult: np.ndarray | None = None  # [K]; the same, but a guess must match it, as in Pascal VOC

    @property
    def ignored(self) -> np.ndarray:
        flags = [flag for flag in (self.crowds, self.difficult) if flag is not None]
        return np.logical_or.reduce([np.zeros(len(self.boxes), bool), *flags])

    def to_tv_tensors(self, size: Size) -> TvTensors:
        single = self.only(~self.ignored)
        boxes = tv_tensors.BoundingBoxes(single.boxes.copy(), format="XYXY", canvas_size=size)
        return {"boxes": boxes, "labels": torch.tensor(single.labels)}

    @classmethod
    def from_tv_tensors(cls, moved: TvTensors, size: Size) -> Self:
        """A box of which less than a pixel is left in the image is dropped."""
        boxes = moved["boxes"].numpy().clip(0, np.tile(size[::-1], 2)).astype(np.float32)
        return cls(boxes, moved["labels"].numpy()).only((boxes[:, 2:] - boxes[:, :2] >= 1).all(1))

    def draw(self, picture: Image.Image, scale: float, classes: Sequence[str]) -> None:
        pen = ImageDraw.Draw(picture)
        for number, (box, label) in enumerate(zip((self.boxes * scale).tolist(), self.labels, strict=True)):
            ink = tuple(PALETTE[label % (len(PALETTE) - 1)].tolist())
            text = classes[label] + ("" if self.scores is None else f" {self.scores[number]:.0%}")
            pen.rectangle(box, outline=ink, width=line_width(picture))
            corner = max(0, min(box[0], picture.width - font().getlength(text))), max(0, box[1] - 12)
            pen.rectangle(pen.textbbox(corner, text, font()), ink)
            pen.text(corner, text, "black", font())

    def object_sides(self) -> list[tuple[int, float]]:
        sides = np.sqrt((self.boxes[:, 2:] - self.boxes[:, :2]).prod(1))
        return list(zip(self.labels.tolist(), sides.tolist(), strict=True))

    def classes_shown(self) -> np.ndarray:
        return np.unique(self.labels)

    def renumbered(self, table: np.ndarray) -> Self:
        return replace(self, labels=table[self.labels]).only(table[self.labels] >= 0)

    def only(self, kept: np.ndarray) -> Self:
        return replace(self, **{name: array[kept] for name, array in vars(self).items() if array is not None})
