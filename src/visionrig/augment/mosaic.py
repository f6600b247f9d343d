"""Four images in one, each at a scale of its own (Bochkovskiy et al., 2020)."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionrig.augment.moving import drop_cut_off, for_each
from visionrig.augment.placement import Size, TvTensors, size_of
from visionrig.randomness import Draws
from visionrig.ranges import Fraction

PIECES = 4
_AXES = np.arange(2)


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
        self, size: Size, samples: Sequence[tuple[Any, TvTensors]], draws: Draws
    ) -> tuple[Any, list[TvTensors]]:
        """An image with a piece of a sample in each corner, and each piece's targets in their place."""
        sides = np.array(size[::-1])
        seam = np.rint(sides * draws.at("seam").uniform(_AXES, 0.25, 0.75)).clip(1, sides - 1).astype(int)
        pieces = []
        for number, (image, moving) in enumerate(samples):
            is_after = np.array([number % 2, number // 2])
            room = np.where(is_after, sides - seam, seam)
            scale = np.exp(draws.at("scale").uniform(number, *np.log(self.scale)))
            scaled = np.rint(np.multiply(size_of(image)[::-1], scale)).clip(1).astype(int)
            shown = np.minimum(room, scaled)
            offset = np.rint((scaled - shown) * draws.at("offset", number).uniform(_AXES)).astype(int)
            start = seam - shown * (1 - is_after)  # A piece that leaves room still touches the seam.
            moving = moving | {"image": v2.functional.to_image(image)}
            pieces.append(_place(moving, scaled, offset, shown, np.append(start, sides - start - shown)))
        canvas = reduce(torch.add, [piece.pop("image") for piece in pieces])
        is_raster = isinstance(samples[0][0], torch.Tensor)
        return tv_tensors.Image(canvas) if is_raster else v2.functional.to_pil_image(canvas), pieces


def _place(
    moving: TvTensors, scaled: np.ndarray, offset: np.ndarray, shown: np.ndarray, padding: np.ndarray
) -> TvTensors:
    """Sizes and places are (x, y) here."""
    whole = for_each(v2.functional.resize, moving, scaled[::-1].tolist())
    cut = for_each(v2.functional.crop, whole, *offset[::-1].tolist(), *shown[::-1].tolist())
    return for_each(v2.functional.pad, drop_cut_off(whole, cut, tuple(shown[::-1])), padding.tolist())
