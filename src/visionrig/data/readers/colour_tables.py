"""Files that say which class each colour or value of a mask stands for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from visionrig.data.readers.mask_files import packed
from visionrig.data.readers.tree import files_in
from visionrig.data.text import read_text
from visionrig.errors import UserError
from visionrig.ranges import Byte
from visionrig.system.storage import read_json

Colours = str | dict[str | int, Annotated[Sequence[Byte], Field(min_length=3, max_length=3)]]  # or a file

_USUAL = re.compile(r"class_?dict|labelmap|colou?r|palette|^_?classes\.(csv|json)", re.IGNORECASE)
_HEX = re.compile(r"#([0-9a-f]{6})\b", re.IGNORECASE)


@dataclass(frozen=True)
class ColourTable:
    names: list[str]  # in a mask of class numbers, value n stands for the nth
    colours: list[int]  # none if the table gives only values


def colour_table(given: Colours, root: Path) -> ColourTable:
    if isinstance(given, Mapping):
        return ColourTable(list(map(str, given)), packed(list(given.values())).tolist())
    if not (table := _read(file := root / Path(given).expanduser())).names:
        raise UserError(
            f"dataset.colors: {file} has no lines with a class's name and its red, green and blue."
        )
    return table


def usual_table(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        for file in files_in(folder, ".csv", ".txt", ".json"):
            with suppress(UserError):
                if _USUAL.search(file.name) and len(_read(file).names) > 1:
                    return file
    return None


def _read(file: Path) -> ColourTable:
    """A line has a name, and before or after it three numbers, #rrggbb or a mask's value."""
    if file.suffix.lower() == ".json":  # as Supervisely writes it
        try:
            lines = [f"{each['title']},{each['color']}" for each in read_json(file)["classes"]]
        except (KeyError, TypeError):
            lines = []
    else:
        lines = [line for line in read_text(file).splitlines() if not line.startswith("# ")]
    coloured, numbered = {}, {}
    for line in lines:
        line = _HEX.sub(lambda colour: ",{},{},{},".format(*bytes.fromhex(colour[1])), line)
        cells = [each.strip(" \"'") for each in re.split(r"[,;:\t()\[\]]" if "," in line else r"\s", line)]
        numbers = [int(each) for each in cells if each.isdecimal()]
        name = " ".join(each for each in cells if each and not each.isdecimal())
        if len(numbers) >= 3 and max(numbers[-3:]) < 256:
            coloured[name or str(numbers[0])] = int(packed(numbers[-3:]))
        elif len(numbers) == 1 and name and numbers[0] < 256:
            numbered[numbers[0]] = name
    if coloured:
        return ColourTable(list(coloured), list(coloured.values()))
    return ColourTable([numbered.get(each, str(each)) for each in range(max(numbered, default=-1) + 1)], [])
