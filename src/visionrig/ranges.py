"""Types of settings that many targets share. A target's annotations are the schema of its config."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

Auto = Literal["auto"]
Byte = Annotated[int, Field(ge=0, le=255)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Sides = PositiveInt | Annotated[Sequence[PositiveInt], Field(min_length=2, max_length=2)]  # or height, width
Widths = Annotated[Sequence[PositiveInt], Field(min_length=1)]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "hamming"]
Ends = Annotated[Sequence[float], Field(min_length=2, max_length=2)]  # the values of black and white
ValueRange = Ends | Annotated[Sequence[Ends], Field(min_length=1)] | Auto  # for all bands, or for each
Names = Sequence[str | int]  # of classes; YAML reads a name such as 7 as a number
BoxFormat = Literal["auto", "xywh", "xyxy", "cxcywh"]
CacheFormat = Literal["raw", "jpeg"]
