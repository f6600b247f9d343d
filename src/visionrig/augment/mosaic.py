"""Four images in one, each at a scale of its own (Bochkovskiy et al., 2020)."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat
from torchvision.transforms import v2

from visionrig.augment.moving import for_each
from visionrig.augment.placement import TvTensors
from visionrig.randomness import Draws
from visionrig.ranges import Fraction

PIECES = 4
_AXES = np.arange(2)
_LEAST_SHOWN = 0.2  # of a box's area. Nothing could be told from a thinner sliver.


class Mosaic(v2.Transform):
    """The loader joins the pieces, as only it can fetch the other images. As a step, it then does nothing."""

    def __init__(
        self,
        scale: Annotated[Sequence[PositiveFloat], Field(min_length=2, max_length=2)] = (0.5, 1.5),
        until: Fraction = 0.85,
    ) -> None:
        super().__init__()
        self.scale = scale
        self.until = until

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return inpt

    def lay_out(
        self, canvas: Image.Image, samples: Sequence[tuple[Image.Image, TvTensors]], draws: Draws
    ) -> Iterator[TvTensors]:
        """Paste a piece of each image into a corner of the canvas, and yield its targets in their place."""
        sides = np.array(canvas.size)
        seam = np.rint(sides * draws.at("seam").uniform(_AXES, 0.25, 0.75)).clip(1, sides - 1)
        for number, (image, moving) in enumerate(samples):
            is_after = np.array([number % 2, number // 2])
            start = (seam * is_after).astype(int)
            room = np.where(is_after, sides - seam, seam).astype(int)
            scale = np.exp(draws.at("scale").uniform(number, *np.log(self.scale)))
            scaled = np.rint(np.multiply(image.size, scale)).clip(1).astype(int)
            shown = np.minimum(room, scaled)
            offset = np.rint((scaled - shown) * draws.at("offset", number).uniform(_AXES)).astype(int)
            start += (room - shown) * (1 - is_after)  # A piece that leaves room still touches the seam.
            window = np.append(offset, offset + shown) / np.tile(scaled / image.size, 2)
            box = window.clip(0, image.size * 2).tolist()
            canvas.paste(image.resize(shown.tolist(), Image.Resampling.BILINEAR, box), start.tolist())
            yield _place(moving, scaled, offset, shown, np.append(start, sides - start - shown))


def _place(
    moving: TvTensors, scaled: np.ndarray, offset: np.ndarray, shown: np.ndarray, padding: np.ndarray
) -> TvTensors:
    """Sizes and places are (x, y) here."""
    whole = for_each(v2.functional.resize, moving, scaled[::-1].tolist())
    cut = for_each(v2.functional.crop, whole, *offset[::-1].tolist(), *shown[::-1].tolist())
    if "boxes" in cut:
        before, after = ((own["boxes"][:, 2:] - own["boxes"][:, :2]).prod(1) for own in (whole, cut))
        cut["boxes"][after < _LEAST_SHOWN * before] = 0
    if "points" in cut:  # These would otherwise come to lie on another piece.
        points = cut["points"].numpy()
        points[((points < 0) | (points >= shown)).any(-1)] = -np.inf
    return for_each(v2.functional.pad, cut, padding.tolist())
