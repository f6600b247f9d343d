"""What a page about a run or about a set is made of."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1  # how many of the leading columns hold words; the others hold figures
    note: str = ""
    shown: int = 30  # Any further rows are folded away.


@dataclass(frozen=True)
class Figure:
    title: str
    picture: Image.Image
    note: str = ""


@dataclass(frozen=True)
class Card:
    pictures: Sequence[Image.Image]  # side by side
    lines: Sequence[str]
    names: Sequence[str]  # of the files, which are never shortened


@dataclass(frozen=True)
class Gallery:
    title: str
    cards: Sequence[Card]
    note: str = ""


Section = Table | Figure | Gallery
