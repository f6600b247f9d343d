"""Contact sheets and charts. matplotlib is imported late, as it would delay the first step."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont

from visionrig.storage import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP, _LINE, _LETTER = 6, 14, 6.4
_PAPER = "#f2f2f2"
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as file:
        file.write(png(picture))


def shortened(text: str, most: int, *, keep_end: bool = False) -> str:
    if len(text) <= most:
        return text
    return f"…{text[1 - most :]}" if keep_end else f"{text[: most - 1]}…"


@cache
def font() -> ImageFont.FreeTypeFont:
    """matplotlib's copy of DejaVu Sans, which has far more letters than Pillow's own font."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 11)


def contact_sheet(
    images: Sequence[Image.Image], captions: Sequence[str], columns: int = 8, title: str = "", cell: int = 128
) -> Image.Image:
    """A grid of captioned images. Small ones are enlarged without smoothing, so that each pixel shows."""
    texts = [
        [
            part
            for line in caption.split("\n")
            for part in textwrap.wrap(line, int(cell / _LETTER), max_lines=6, placeholder="…")
        ]
        for caption in captions
    ]
    lines = max(map(len, texts), default=0)
    tall = max((max(1, round(cell * each.height / max(each.size))) for each in images), default=cell)
    across, down, top = cell + _GAP, tall + _GAP + lines * _LINE + 2, _GAP + 2 * _LINE * bool(title)
    sheet = Image.new("RGB", (columns * across + _GAP, math.ceil(len(images) / columns) * down + top), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, "black", font())
    for number, (image, text) in enumerate(zip(images, texts, strict=True)):
        x, y = _GAP + number % columns * across, top + number // columns * down
        scale = cell / max(image.size)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        resample = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
        sheet.paste(image.resize(size, resample), (x, y + tall - size[1]))
        for row, line in enumerate(text):
            draw.text(
                (x, y + tall + 2 + row * _LINE), line.encode(errors="replace").decode(), "black", font()
            )
    return sheet


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    """One below the other."""
    sheet = Image.new(
        "RGB", (max(each.width for each in pictures), sum(each.height for each in pictures)), _PAPER
    )
    for picture, bottom in zip(pictures, accumulate(each.height for each in pictures), strict=True):
        sheet.paste(picture, (0, bottom - picture.height))
    return sheet


@contextmanager
def chart(width: float, height: float) -> Iterator[tuple["Figure", Callable[[], Image.Image]]]:
    """A figure, and the function that renders it. pyplot is avoided: it keeps every figure alive."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = FigureCanvasAgg(Figure((width, height), dpi=100))

        def picture() -> Image.Image:
            pixels, size = canvas.print_to_buffer()
            return Image.frombytes("RGBA", size, pixels).convert("RGB")

        yield canvas.figure, picture


def curves(history: Sequence[Mapping[str, float]], metrics: Sequence[str]) -> Image.Image:
    """A panel for each metric, with its training and validation lines, and one for the learning rate."""
    panels = {metric: (f"train/{metric}", f"val/{metric}") for metric in metrics} | {"learning rate": ("lr",)}
    with chart(4 * len(panels), 3.3) as (figure, picture):
        figure.subplots_adjust(left=0.06, right=0.98, bottom=0.15, top=0.9, wspace=0.25)
        for axes, (title, keys) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            for color, key in enumerate(keys):
                if points := [(row["epoch"], row[key]) for row in history if row.get(key) is not None]:
                    marker = "." if len(points) < 30 else ""
                    axes.plot(*zip(*points, strict=True), f"C{color}{marker}-", label=key.partition("/")[0])
            axes.set(title=title, xlabel="epoch")
            axes.grid(alpha=0.3)
            if len(keys) > 1 and axes.lines:
                axes.legend(frameon=False)
        return picture()
