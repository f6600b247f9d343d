"""Masks, boxes and points, drawn on their images."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from visionrig.augment.targets import IGNORED, Target
from visionrig.runs.pictures import font

CELL = 256  # the side of such a picture on a contact sheet

# Steps of the golden ratio keep any few hues apart.
_HUES = [
    colorsys.hsv_to_rgb((0.55 + n * 0.618034) % 1, 0.8 - n // 8 % 3 * 0.2, 1 - n // 3 % 2 * 0.2)
    for n in range(IGNORED)
]
PALETTE = np.rint(np.array([*_HUES, (0, 0, 0)]) * 255).astype(np.uint8)


def palette_picture(mask: np.ndarray) -> Image.Image:
    """Its values are the class numbers, and it shows them in colour."""
    picture = Image.fromarray(mask)
    picture.putpalette(PALETTE.tobytes())
    return picture


def drawn(image: Image.Image, target: Target, classes: Sequence[str], side: int | None = None) -> Image.Image:
    """At the image's own size, or with this longer `side`."""
    scale = side / max(image.size) if side else 1
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    picture = image.convert("RGB").resize(size, Image.Resampling.BICUBIC)
    if target.mask is not None and target.points is None:
        mask = palette_picture(target.mask).resize(size, Image.Resampling.NEAREST)
        clear = (np.asarray(mask) == 0) & (classes[0] == "background")
        picture.paste(mask.convert("RGB"), mask=Image.fromarray(np.where(clear, 0, 140).astype(np.uint8)))
    pen, line = ImageDraw.Draw(picture), max(1, round(max(size) / 300))
    for x, y in (target.points * scale).tolist() if target.points is not None else ():
        pen.ellipse((x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), "red", "white")
    if target.boxes is not None and target.labels is not None:
        for number, (box, label) in enumerate(
            zip((target.boxes * scale).tolist(), target.labels, strict=True)
        ):
            ink = tuple(PALETTE[label % IGNORED].tolist())
            text = classes[label] + ("" if target.scores is None else f" {target.scores[number]:.0%}")
            pen.rectangle(box, outline=ink, width=line)
            corner = box[0], max(0, box[1] - 12)
            pen.rectangle(pen.textbbox(corner, text, font()), ink)
            pen.text(corner, text, "black", font())
    return picture
