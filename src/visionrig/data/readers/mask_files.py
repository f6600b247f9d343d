"""One mask's file: the values that it stores, and what a survey of them finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from visionrig.data.imageset import digest_of
from visionrig.data.readers.pairs import BadAnnotation
from visionrig.data.stores import cache
from visionrig.system.threads import in_threads

GREY = 0x010101  # A colour is one number, 0xRRGGBB, so a grey level is this times its value.
MOST_LISTED = 4096

_JPEG_TINT = 24  # how far the channels of a grey image may drift apart in a JPEG


@dataclass(frozen=True)
class Stored:
    values: np.ndarray  # [H, W] of grey levels, a palette's indices, or colours
    is_colour: bool
    palette: np.ndarray | None
    is_jpeg: bool

    @property
    def colours(self) -> np.ndarray:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.is_colour else self.values.astype(np.int32) * GREY


def packed(channels: Any) -> np.ndarray:
    red, green, blue = np.moveaxis(np.asarray(channels, np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def read_mask(file: Path) -> Stored:
    try:
        with Image.open(file, formats=("PNG", "TIFF", "BMP", "GIF", "JPEG")) as image:
            values = np.asarray(image.convert("L") if image.mode in ("1", "LA") else image)
            entries, is_jpeg = image.getpalette() if image.mode == "P" else None, image.format == "JPEG"
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged input
        raise BadAnnotation(f"{file}: it cannot be read ({error})") from None
    if values.shape[2:] == (4,) and np.ptp(alpha := values[..., 3]):  # It was painted on a clear layer.
        is_plain = (values[..., :3] == values[0, 0, :3]).all()
        is_grey = (values[..., 1:3] == values[..., :1]).all()
        values = alpha if is_plain else values if is_grey else values * (alpha[..., None] > 0)
    if values.ndim == 3:
        if np.ptp(values[..., :3], axis=2).max() > _JPEG_TINT * is_jpeg:
            return Stored(packed(values[..., :3]), True, None, is_jpeg)
        values = values[..., 0]
    if values.dtype.kind not in "ui" or not 0 <= values.min() <= values.max() < 1 << 16:
        raise BadAnnotation(f"{file}: its values, {values.min()} to {values.max()}, are not class numbers")
    palette = entries and packed(np.reshape(entries + [0] * (768 - len(entries)), (256, 3)))
    return Stored(values, False, palette, is_jpeg)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Survey:
    """A flat pixel equals its four neighbours. Regions have such pixels, and blurred edges do not."""

    size: Sequence[int] = ()
    digest: str = ""
    values: Sequence[int] = ()
    colours: Sequence[int] = ()  # of those values
    solid: Sequence[int] = ()  # the colours that have flat pixels
    is_colour: bool = False
    has_palette: bool = False
    is_jpeg: bool = False
    between: Sequence[int] = (0, 0)  # of the pixels that are neither black nor white, all and the flat ones
    fault: str | None = None


def survey(file: Path) -> Survey:
    try:
        stored = read_mask(file)
    except BadAnnotation as error:
        return Survey(fault=str(error))
    values, inner = stored.values, stored.values[1:-1, 1:-1]
    neighbours = values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:]
    flat = inner[np.logical_and.reduce([inner == each for each in neighbours])]
    used, solid = (_distinct(each, stored)[:MOST_LISTED] for each in (values, flat))
    margin = 32 if stored.is_jpeg else 1
    between = [int(((each >= margin) & (each <= 255 - margin)).sum()) for each in (values, flat)]
    colours = (
        Stored(each, stored.is_colour, stored.palette, False).colours.tolist() for each in (used, solid)
    )
    forms = stored.is_colour, stored.palette is not None, stored.is_jpeg
    return Survey(values.shape, digest_of(values), used.tolist(), *colours, *forms, between)  # type: ignore[call-arg]


def _distinct(values: np.ndarray, stored: Stored) -> np.ndarray:
    values = values.ravel()
    if stored.is_colour:  # Dropping repeats first leaves little to sort.
        return np.unique(values[np.diff(values, prepend=-1) != 0])
    return np.flatnonzero(np.bincount(values))


def surveys_of(files: Sequence[Path], top: Path) -> dict[Path, Survey]:
    def compute() -> list[dict[str, Any]]:
        return [
            vars(each) for each in in_threads("Checking masks", lambda row: survey(files[row]), len(files))
        ]

    identity = "mask surveys", str(top), [str(each.parent) for each in files[:1]]
    found = cache.cached_value(identity, compute, cache.stamp(files))
    return {file: Survey(**each) for file, each in zip(files, found, strict=True)}
