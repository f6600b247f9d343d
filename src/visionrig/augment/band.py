"""A fixed horizontal band of an image."""

from typing import Any

from torch import Tensor
from torchvision.transforms import v2

from visionrig.errors import UserError
from visionrig.randomness import Draws
from visionrig.ranges import Fraction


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
