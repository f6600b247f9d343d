"""Steps that fit an image of any size into a frame, without cutting or distorting it."""

from typing import Any, Literal

import numpy as np
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from visionrig.ranges import Byte, Interpolation, Sides


class PadToMultiple(v2.Transform):
    """Pad each side to a multiple: all round if `centred`, and else to the right and below."""

    def __init__(
        self, multiple: Sides, padding_mode: Literal["constant", "edge"] = "constant", centred: bool = False
    ) -> None:
        super().__init__()
        self.multiple, self.padding_mode, self.centred = multiple, padding_mode, centred

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"padding": _padding(-np.array(v2.query_size(flat_inputs)) % self.multiple, self.centred)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        mode = "constant" if _is_target(inpt) else self.padding_mode
        return v2.functional.pad(inpt, params["padding"], padding_mode=mode)


class Letterbox(v2.Transform):
    """Scale to fit within `size`, keeping the aspect, and fill the rest evenly on both sides."""

    def __init__(self, size: Sides, fill: Byte = 128, interpolation: Interpolation = "bilinear") -> None:
        super().__init__()
        self.size, self.fill, self.interpolation = np.resize(size, 2).tolist(), fill, interpolation

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sides = np.array(v2.query_size(flat_inputs))
        inner = np.rint(sides * (self.size / sides).min()).clip(1).astype(int)
        return {"inner": inner.tolist(), "padding": _padding(self.size - inner, centred=True)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_target = _is_target(inpt)
        mode = InterpolationMode("nearest-exact" if is_target else self.interpolation)
        resized = v2.functional.resize(inpt, params["inner"], mode)
        return v2.functional.pad(resized, params["padding"], 0 if is_target else self.fill)


def _is_target(inpt: Any) -> bool:
    return isinstance(inpt, tv_tensors.TVTensor) and not isinstance(inpt, tv_tensors.Image | tv_tensors.Video)


def _padding(missing: np.ndarray, centred: bool) -> list[int]:
    """From the missing (height, width), to left, top, right and bottom."""
    before = missing // 2 * centred
    return [*before[::-1].tolist(), *(missing - before)[::-1].tolist()]
