"""A class for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from visionrig.augment.moving import MovingMask
from visionrig.augment.placement import Size, TvTensors
from visionrig.data.targets.spatial import Annotation, SpatialKind
from visionrig.pictures import PALETTE, count_bytes

MASKS = SpatialKind("masks")
IGNORED = 255  # the value of a pixel that counts in neither the loss nor the score

_OPACITY = 140  # of 255


@dataclass(frozen=True)
class Mask(Annotation):
    mask: np.ndarray  # uint8 [H, W] of class numbers

    def to_tv_tensors(self, size: Size) -> TvTensors:
        """Labels are shifted by 1, so that the padding's 0 can be told from class 0. IGNORED wraps to 0."""
        return {"mask": MovingMask(self.mask + np.uint8(1))}

    def from_tv_tensors(self, moved: TvTensors, size: Size) -> Self:
        return replace(self, mask=moved["mask"].numpy() - np.uint8(1))

    def joined(self, others: Sequence[Self]) -> Self:
        return replace(self, mask=np.minimum.reduce([own.mask for own in (self, *others)]))

    def draw(self, picture: Image.Image, scale: float, classes: Sequence[str]) -> None:
        colours = self.as_palette_picture().resize(picture.size, Image.Resampling.NEAREST)
        clear = (np.asarray(colours) == 0) & (classes[0] == "background")
        opacity = np.where(clear, 0, _OPACITY).astype(np.uint8)
        picture.paste(colours.convert("RGB"), mask=Image.fromarray(opacity))

    def object_sides(self) -> list[tuple[int, float]]:
        """Of each class, the side of a square that has as much outline for its area."""
        across, down = self.mask[:, 1:] != self.mask[:, :-1], self.mask[1:] != self.mask[:-1]
        edges = self.mask[:, 1:][across], self.mask[:, :-1][across], self.mask[1:][down], self.mask[:-1][down]
        outlines = np.bincount(np.concatenate(edges), minlength=256)
        areas = count_bytes(self.mask)
        labels = np.flatnonzero(outlines[:IGNORED]).tolist()
        return [(label, 4 * areas[label] / outlines[label]) for label in labels]

    @property
    def is_empty(self) -> bool:
        return not count_bytes(self.mask)[1:IGNORED].any()

    def classes_shown(self) -> np.ndarray:
        return np.flatnonzero(count_bytes(self.mask)[:IGNORED])

    def renumbered(self, table: np.ndarray) -> Self:
        """The pixels of a dropped class are ignored."""
        values = np.append(np.where(table < 0, IGNORED, table), IGNORED).astype(np.uint8)
        return replace(self, mask=np.pad(values, (0, 256), "edge")[self.mask])

    def as_palette_picture(self) -> Image.Image:
        """A picture whose values are the class numbers, and which shows them in colour."""
        picture = Image.fromarray(self.mask)
        picture.putpalette(PALETTE.tobytes())
        return picture


def stacked_masks(annotations: Sequence[Any], size: Sequence[int]) -> np.ndarray:
    """The [N, H, W] masks of a training batch of this size, with IGNORED wherever an image is padded."""
    masks = np.full((len(annotations), *size), IGNORED, np.uint8)
    for canvas, target in zip(masks, annotations, strict=True):
        canvas[: target.mask.shape[0], : target.mask.shape[1]] = target.mask
    return masks
