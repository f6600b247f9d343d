"""Steps that fit an image of any size into a frame without distorting it, or keep a band of it."""

from typing import Any, Literal

import numpy as np
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from visionrig.errors import UserError
from visionrig.randomness import Draws
from visionrig.ranges import Byte, Fraction, Interpolation, Sides


class PadToMultiple(v2.Transform):
    """Pad each side to a multiple: all round if `centred`, and else to the right and below."""

    def __init__(
        self, multiple: Sides, padding_mode: Literal["constant", "edge"] = "constant", centred: bool = False
    ) -> None:
        super().__init__()
        self.multiple = multiple
        self.padding_mode = padding_mode
        self.centred = centred

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"padding": _padding(-np.array(v2.query_size(flat_inputs)) % self.multiple, self.centred)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        mode = "constant" if _is_target(inpt) else self.padding_mode
        return v2.functional.pad(inpt, params["padding"], padding_mode=mode)


class Letterbox(v2.Transform):
    """Scale to fit within `size`, keeping the aspect, and fill the rest evenly on both sides."""

    def __init__(self, size: Sides, fill: Byte = 128, interpolation: Interpolation = "bilinear") -> None:
        super().__init__()
        self.size = np.resize(size, 2).tolist()
        self.fill = fill
        self.interpolation = interpolation

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sides = np.array(v2.query_size(flat_inputs))
        inner = np.rint(sides * (self.size / sides).min()).clip(1).astype(int)
        return {"inner": inner.tolist(), "padding": _padding(self.size - inner, centred=True)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_target = _is_target(inpt)
        mode = InterpolationMode("nearest-exact" if is_target else self.interpolation)
        resized = v2.functional.resize(inpt, params["inner"], mode)
        fill = self.fill / 255 if isinstance(inpt, Tensor) and inpt.is_floating_point() else self.fill
        return v2.functional.pad(resized, params["padding"], 0 if is_target else fill)


class DetrResize(v2.Resize):
    """To a height and width, or to a short side. The long side is then at most 1,333 / 800 of that."""

    def __init__(self, size: Sides, interpolation: Interpolation = "bilinear") -> None:
        super().__init__(size, InterpolationMode(interpolation))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        from transformers.image_transforms import get_size_with_aspect_ratio  # It rounds in its own way.

        size = self.size
        if len(size) == 1:
            longest = size[0] * 1333 // 800
            size = get_size_with_aspect_ratio(tuple(v2.functional.get_size(inpt)), size[0], longest)
        return v2.functional.resize(inpt, list(size), self.interpolation)


def _is_target(inpt: Any) -> bool:
    return isinstance(inpt, tv_tensors.TVTensor) and not isinstance(inpt, tv_tensors.Image | tv_tensors.Video)


def _padding(missing: np.ndarray, centred: bool) -> list[int]:
    """From the missing (height, width), to left, top, right and bottom."""
    before = missing // 2 * centred
    return [*before[::-1].tolist(), *(missing - before)[::-1].tolist()]


class Band(v2.Transform):
    """Keep the rows from `top` to `bottom`, both fractions of the height: a person's trunk, say."""

    def __init__(self, top: Fraction, bottom: Fraction) -> None:
        super().__init__()
        if top >= bottom:
            raise UserError(f"A band's top, {top}, must be less than its bottom, {bottom}.")
        self.top, self.bottom = top, bottom

    def span(self, height: int) -> tuple[int, int]:
        first = int(self.top * height)
        return first, max(first + 1, round(self.bottom * height))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        height, width = v2.query_size(flat_inputs)
        first, end = self.span(height)
        return {"top": first, "left": 0, "height": end - first, "width": width}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return v2.functional.crop(inpt, **params)


def band(step: Band, images: Tensor, draws: Draws) -> Tensor:
    return images[:, slice(*step.span(images.shape[1]))].contiguous()
