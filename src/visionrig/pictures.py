"""Pictures as files, and the font and the colours that they are drawn with."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from visionrig.system.storage import replacing

# By ending. Pillow would import all of its plug-ins to look one up.
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}

# Steps of the golden ratio keep any few hues apart. The last entry is black, for ignored pixels.
_HUES = [
    colorsys.hsv_to_rgb((0.55 + n * 0.618034) % 1, 0.8 - n // 8 % 3 * 0.2, 1 - n // 3 % 2 * 0.2)
    for n in range(255)
]
PALETTE = np.rint(np.array([*_HUES, (0, 0, 0)]) * 255).astype(np.uint8)

LARGEST_DRAWN = 6000  # the longer side of a picture with answers on it
_LINE, _MOST_LINES = 14, 5  # of a legend


def save_picture(picture: Image.Image, path: Path) -> None:
    """In the format that the path's ending names. Run lengths pack a PNG about as well, and sooner."""
    with replacing(path) as file:
        picture.save(file, FORMATS[path.suffix.lower()], compress_type=zlib.Z_RLE, quality=95)


@cache
def font() -> ImageFont.FreeTypeFont:
    """matplotlib's copy of DejaVu Sans, which has far more letters than Pillow's own font."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 11)


def with_legend(picture: Image.Image, entries: Sequence[tuple[tuple[int, ...], str]]) -> Image.Image:
    """Colours and their meanings, below the picture. That shrinks to keep the longer side as it is."""
    side = max(picture.size)
    placed = []
    line = x = 0
    for ink, text in entries:
        width = _LINE + round(font().getlength(text))
        if x and x + width > side:
            line, x = line + 1, 0
        placed.append((line, x, ink, text))
        x += width + 8
    lines = min(line + 1, _MOST_LINES, side // (2 * _LINE)) * bool(entries)
    picture = picture.copy()
    picture.thumbnail((side, side - lines * _LINE))
    sheet = Image.new("RGB", (side, picture.height + lines * _LINE), "white")
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for line, x, ink, text in placed:
        y = picture.height + line * _LINE
        pen.rectangle((x, y + 3, x + 9, y + 12), ink)
        pen.text((x + _LINE - 2, y + 1), text, "black", font())
    return sheet


def count_bytes(values: np.ndarray) -> np.ndarray:
    """[256] of how often each occurs in [H, W]. `bincount` would first make each eight bytes."""
    return np.array(Image.fromarray(np.atleast_2d(values)).histogram())
