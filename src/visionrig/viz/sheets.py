"""Contact sheets: grids of images with captions."""

import math
import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw

from visionrig.pictures import font
from visionrig.viz.page import Gallery

SMALL_CELL = 128
LARGE_CELL = 256  # the side of an image that has a mask, boxes or points drawn on it
SHEET_WIDTH = 1024
_GAP, _LINE, _LETTER = 6, 14, 6.4
_PAPER = "#f2f2f2"


def shorten(text: str, most: int, *, keep_end: bool = False) -> str:
    if len(text) <= most:
        return text
    return f"…{text[1 - most :]}" if keep_end else f"{text[: most - 1]}…"


def contact_sheet(
    images: Sequence[Image.Image],
    captions: Sequence[str],
    columns: int = 8,
    title: str = "",
    cell: int = SMALL_CELL,
) -> Image.Image:
    """A grid of captioned images. Small ones are enlarged without smoothing, so that each pixel shows."""
    texts = [_wrap(caption, cell) for caption in captions]
    tallest = max((max(1, round(cell * image.height / max(image.size))) for image in images), default=cell)
    across = cell + _GAP
    down = tallest + _GAP + max(map(len, texts), default=0) * _LINE + 2
    top = _GAP + 2 * _LINE * bool(title)
    sheet = Image.new("RGB", (columns * across + _GAP, math.ceil(len(images) / columns) * down + top), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, "black", font())
    for number, (image, lines) in enumerate(zip(images, texts, strict=True)):
        left = _GAP + number % columns * across
        bottom = top + number // columns * down + tallest
        scale = cell / max(image.size)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        resample = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
        sheet.paste(image.resize(size, resample), (left, bottom - size[1]))
        for row, line in enumerate(lines):
            draw.text((left, bottom + 2 + row * _LINE), line, "black", font())
    return sheet


def _wrap(caption: str, cell: int) -> list[str]:
    lines = caption.encode(errors="replace").decode().split("\n")
    width = int(cell / _LETTER)
    return [part for line in lines for part in textwrap.wrap(line, width, max_lines=6, placeholder="…")]


def gallery_sheet(gallery: Gallery) -> Image.Image:
    """A card's names stand below its first picture, and its lines below its last."""
    in_pairs = any(len(card.pictures) > 1 for card in gallery.cards)
    cell = LARGE_CELL if in_pairs else SMALL_CELL
    images, captions = list[Image.Image](), list[str]()
    for card in gallery.cards:
        names = [shorten(name, cell // 7, keep_end=True) for name in card.names]
        images += card.pictures
        captions += map("\n".join, [names, card.lines] if in_pairs else [[*card.lines, *names]])
    return contact_sheet(images, captions, SHEET_WIDTH // cell, gallery.title, cell)


def stack_sheets(sheets: Sequence[Image.Image]) -> Image.Image:
    """One below the other."""
    size = max(sheet.width for sheet in sheets), sum(sheet.height for sheet in sheets)
    whole = Image.new("RGB", size, _PAPER)
    top = 0
    for sheet in sheets:
        whole.paste(sheet, (0, top))
        top += sheet.height
    return whole
