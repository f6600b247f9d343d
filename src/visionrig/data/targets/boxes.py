"""A box and a class for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageDraw
from torchvision import tv_tensors

from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.spatial import Annotation, Ink, SpatialKind, line_width
from visionrig.pictures import PALETTE, font, with_legend


class ObjectKind(SpatialKind):
    """Its annotations are `Boxes`, and may say more of each object."""


BOXES = ObjectKind("boxes")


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

    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        """A box of which less than a pixel is left in the image is dropped."""
        boxes = moved["boxes"].numpy().clip(0, np.tile(size[::-1], 2)).astype(np.float32)
        left = type(self)(boxes, moved["labels"].numpy())
        return left.only((boxes[:, 2:] - boxes[:, :2] >= 1).all(1))

    def bare(self) -> "Boxes":
        """Without what a subclass adds."""
        return Boxes(*(getattr(self, field.name) for field in fields(Boxes)))

    def numbered(self) -> "Boxes":
        """With each object's number as its label, which tells what is left after steps that drop boxes."""
        return replace(self.bare(), labels=np.arange(len(self.boxes)))

    def at(self, numbered: "Boxes") -> Self:
        """The objects that are left of `numbered()`, in their new boxes."""
        return replace(self.only(numbered.labels), boxes=numbered.boxes)

    def joined(self, others: Sequence[Self]) -> Self:
        columns = {name: [getattr(own, name) for own in (self, *others)] for name in self.arrays}
        return replace(self, **{name: np.concatenate(arrays) for name, arrays in columns.items()})

    def placed(self, start: np.ndarray, size: Size) -> Self:
        """From a tile that begins at this (x, y), into an image of this size."""
        boxes = (self.boxes + np.tile(start, 2)).clip(0, np.tile(size[::-1], 2)).astype(np.float32)
        return replace(self, boxes=boxes).only((boxes[:, 2:] > boxes[:, :2]).all(1))

    def united(self, groups: Sequence[np.ndarray]) -> Self:
        """An object for each group of numbers, which covers all its members and is otherwise as the first."""
        boxes = [(*self.boxes[group, :2].min(0), *self.boxes[group, 2:].max(0)) for group in groups]
        firsts = self.only([group[0] for group in groups])
        return replace(firsts, boxes=np.array(boxes, np.float32).reshape(-1, 4))

    def draw(self, picture: Image.Image, scale: float, classes: Sequence[str]) -> None:
        for number, label in enumerate(self.labels):
            self.draw_object(picture, scale, number, ink_of(label))

    def draw_object(self, picture: Image.Image, scale: float, number: int, ink: Ink) -> None:
        box = (self.boxes[number] * scale).tolist()
        ImageDraw.Draw(picture).rectangle(box, outline=ink, width=line_width(picture))

    def drawn(self, image: Image.Image, classes: Sequence[str], side: int | None = None) -> Image.Image:
        """On a small picture, captions would hide the objects, so it has a legend instead."""
        picture = super().drawn(image, classes, side)
        if side:
            return with_legend(picture, [(ink_of(label), classes[label]) for label in self.classes_shown()])
        pen = ImageDraw.Draw(picture)
        for number, (box, label) in enumerate(zip(self.boxes.tolist(), self.labels, strict=True)):
            text = classes[label] + ("" if self.scores is None else f" {self.scores[number]:.0%}")
            corner = max(0, min(box[0], picture.width - font().getlength(text))), max(0, box[1] - 12)
            pen.rectangle(pen.textbbox(corner, text, font()), ink_of(label))
            pen.text(corner, text, "black", font())
        return picture

    def object_sides(self) -> list[tuple[int, float]]:
        sides = np.sqrt((self.boxes[:, 2:] - self.boxes[:, :2]).prod(1))
        return list(zip(self.labels.tolist(), sides.tolist(), strict=True))

    def classes_shown(self) -> np.ndarray:
        return np.unique(self.labels)

    def renumbered(self, table: np.ndarray) -> Self:
        return replace(self, labels=table[self.labels]).only(table[self.labels] >= 0)

    def only(self, kept: Any) -> Self:
        return replace(self, **{name: array[kept] for name, array in self.arrays.items()})


def ink_of(label: int) -> Ink:
    return tuple(PALETTE[label % (len(PALETTE) - 1)].tolist())
