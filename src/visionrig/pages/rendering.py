"""Filling in the templates of this folder."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from visionrig.storage import write_text

if TYPE_CHECKING:
    from PIL import Image

    from visionrig.pages.sections import Section

_EXACT_PIXELS = 64 * 64  # An image this small is shown enlarged, where compression would be seen.


def rendered(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


def write_page(path: Path, title: str, lead: str, command: str, sections: Sequence["Section"]) -> None:
    write_text(path, rendered("sections.html", title=title, lead=lead, command=command, sections=sections))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["embedded"] = _embedded
    return environment


def _embedded(picture: "Image.Image", side: int) -> str:
    """The address of a picture that lies in the page itself."""
    (picture := picture.convert("RGB")).thumbnail((side, side))
    exact = picture.width * picture.height <= _EXACT_PIXELS
    picture.save(file := io.BytesIO(), "WEBP", lossless=exact, quality=80, method=0)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
