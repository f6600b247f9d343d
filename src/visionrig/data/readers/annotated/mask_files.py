"""The files of a set of masks: what each mask stores, and any table that names their colours."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field

from visionrig.data.files import files_in, read_text
from visionrig.data.imageset import digest_of
from visionrig.data.readers.annotated.pairing import Pairs
from visionrig.data.stores import cache
from visionrig.data.stores.decode import alone_if_large
from visionrig.errors import UserError
from visionrig.pictures import count_bytes
from visionrig.ranges import Byte
from visionrig.system.storage import read_json

GREY = 0x010101  # A colour is one number, 0xRRGGBB, so a grey level is this times its value.
_JPEG_TINT = 24  # how far the channels of a grey image may drift apart in a JPEG
_MOST_LISTED = 4096
_USUAL = re.compile(r"class_?dict|labelmap|colou?r|palette|^_?classes\.(csv|json)", re.IGNORECASE)
_HEX = re.compile(r"#([0-9a-f]{6})\b", re.IGNORECASE)

Colours = str | dict[str | int, Annotated[Sequence[Byte], Field(min_length=3, max_length=3)]]  # or a file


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


def pack_colours(channels: Any) -> np.ndarray:
    red, green, blue = np.moveaxis(np.asarray(channels, np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def read_mask(file: Path, further: Sequence[Path] = ()) -> Stored:
    """With the marks of any `further` files. Where two overlap, the higher value stays."""
    mask = _read_one(file)
    for other_file in further:
        other = _read_one(other_file)
        if other.values.shape != mask.values.shape:
            raise UserError(f"{other_file}: it has another size than {file.name}")
        if mask.is_colour or other.is_colour:
            mask, other = (
                replace(own, values=own.colours, is_colour=True, palette=None) for own in (mask, other)
            )
        mask = replace(mask, values=np.maximum(mask.values, other.values))
    return mask


def _read_one(file: Path) -> Stored:
    try:
        with Image.open(file, formats=("PNG", "TIFF", "BMP", "GIF", "JPEG")) as image:
            values = np.asarray(image.convert("L") if image.mode in ("1", "LA") else image)
            entries = image.getpalette() if image.mode == "P" else None
            is_jpeg = image.format == "JPEG"
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged input
        raise UserError(f"{file}: it cannot be read ({error})") from None
    if values.shape[2:] == (4,) and np.ptp(values[..., 3]):  # It was painted on a clear layer.
        alpha = values[..., 3]
        is_plain = (values[..., :3] == values[0, 0, :3]).all()
        is_grey = (values[..., 1:3] == values[..., :1]).all()
        values = alpha if is_plain else values if is_grey else values * (alpha[..., None] > 0)
    if values.ndim == 3:
        if np.ptp(values[..., :3], axis=2).max() > _JPEG_TINT * is_jpeg:
            return Stored(pack_colours(values[..., :3]), True, None, is_jpeg)
        values = values[..., 0]
    if values.dtype.kind not in "ui" or not 0 <= values.min() <= values.max() < 1 << 16:
        raise UserError(f"{file}: its values, {values.min()} to {values.max()}, are not class numbers")
    palette = pack_colours(np.reshape(entries + [0] * (768 - len(entries)), (256, 3))) if entries else None
    return Stored(values, False, palette, is_jpeg)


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


def survey_mask(file: Path, further: Sequence[Path] = ()) -> Survey:
    try:
        mask = read_mask(file, further)
    except UserError as error:
        return Survey(fault=str(error))
    values = mask.values
    inner = values[1:-1, 1:-1]
    neighbours = values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:]
    flat = inner[reduce(np.logical_and, (inner == neighbour for neighbour in neighbours))]
    used = _distinct(values, mask)
    margin = 32 if mask.is_jpeg else 1
    return Survey(
        size=values.shape,
        digest=digest_of(values),
        values=used.values.tolist(),
        colours=used.colours.tolist(),
        solid=_distinct(flat, mask).colours.tolist(),
        is_colour=mask.is_colour,
        has_palette=mask.palette is not None,
        is_jpeg=mask.is_jpeg,
        between=[int(((pixels >= margin) & (pixels <= 255 - margin)).sum()) for pixels in (values, flat)],
    )


def _distinct(values: np.ndarray, mask: Stored) -> Stored:
    values = values.ravel()
    if mask.is_colour:  # Dropping repeats first leaves little to sort.
        return replace(mask, values=np.unique(values[np.diff(values, prepend=-1) != 0])[:_MOST_LISTED])
    counts = count_bytes(values) if values.dtype == np.uint8 and len(values) else np.bincount(values)
    return replace(mask, values=np.flatnonzero(counts)[:_MOST_LISTED])


def stamp_further(pairs: Pairs) -> str:
    return cache.stamp(file for files in pairs.further.values() for file in files)


def survey_masks(pairs: Pairs) -> dict[Path, Survey]:
    files = pairs.distinct_files
    identity = "mask surveys", str(pairs.top), [str(file.parent) for file in files[:1]], stamp_further(pairs)

    def survey(file: Path) -> dict[str, Any]:
        with alone_if_large(file):
            return vars(survey_mask(file, pairs.further.get(file, ())))

    found = cache.cached_for_each(identity, "Checking masks", survey, files)
    return {file: Survey(**fields) for file, fields in found.items()}


@dataclass(frozen=True)
class ColourTable:
    names: list[str]  # in a mask of class numbers, value n stands for the nth
    colours: list[int]  # none if the table gives only values


def colour_table(given: Colours, root: Path) -> ColourTable:
    if isinstance(given, Mapping):
        return ColourTable(list(map(str, given)), pack_colours(list(given.values())).tolist())
    file = root / Path(given).expanduser()
    table = _read_colour_table(file)
    if not table.names:
        raise UserError(
            f"dataset.colors: {file} has no lines with a class's name and its red, green and blue."
        )
    return table


def usual_table(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        for file in files_in(folder, ".csv", ".txt", ".json"):
            with suppress(UserError):
                if _USUAL.search(file.name) and len(_read_colour_table(file).names) > 1:
                    return file
    return None


def _read_colour_table(file: Path) -> ColourTable:
    """A line has a name, and before or after it three numbers, #rrggbb or a mask's value."""
    if file.suffix.lower() == ".json":  # Supervisely writes this.
        try:
            lines = [f"{kind['title']},{kind['color']}" for kind in read_json(file)["classes"]]
        except (KeyError, TypeError):
            lines = []
    else:
        lines = [line for line in read_text(file).splitlines() if not line.startswith("# ")]
    coloured, numbered = {}, {}
    for line in lines:
        line = _HEX.sub(lambda colour: ",{},{},{},".format(*bytes.fromhex(colour[1])), line)
        cells = [cell.strip(" \"'") for cell in re.split(r"[,;:\t()\[\]]" if "," in line else r"\s", line)]
        numbers = [int(cell) for cell in cells if cell.isdecimal()]
        name = " ".join(cell for cell in cells if cell and not cell.isdecimal())
        if len(numbers) >= 3 and max(numbers[-3:]) < 256:
            coloured[name or str(numbers[0])] = int(pack_colours(numbers[-3:]))
        elif len(numbers) == 1 and name and numbers[0] < 256:
            numbered[numbers[0]] = name
    if coloured:
        return ColourTable(list(coloured), list(coloured.values()))
    values = range(max(numbered, default=-1) + 1)
    return ColourTable([numbered.get(value, str(value)) for value in values], [])
