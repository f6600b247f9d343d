"""Predictions as the lines of a table, with any pictures among them saved as files."""

from collections.abc import Iterator, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from visionrig.pictures import save_picture
from visionrig.tasks.answers import Answer, answer_column


class Stems:
    """Images of one name, from different folders, must not share the files that are written for them."""

    def __init__(self) -> None:
        self._used = set[str]()

    def unused(self, stem: str) -> str:
        names = chain([stem], (f"{stem}-{copy}" for copy in count(2)))
        name = next(name for name in names if name.casefold() not in self._used)
        self._used.add(name.casefold())
        return name


class AnswerTable:
    def __init__(self, pictures: Path) -> None:
        self.folder = pictures
        self._stems = Stems()
        self.has_pictures = False
        self._lines: list[dict[str, Any]] = []

    def add(self, image: str, row: Answer) -> None:
        """An array takes a column for each value. A list of rows, such as boxes, takes a line for each.

        The row's first column names the image.
        """
        stem = self._stem_for(image, row)
        first = next(iter(row))
        cells = {key: cell for name, value in row.items() for key, cell in self._cells(name, value, stem)}
        several = next((value for value in row.values() if isinstance(value, list)), [])
        blank = dict.fromkeys(getattr(several, "columns", ()))
        leading = {name: row[name] for name in (first, "frame", "time") if name in row}
        self._lines += [{**leading, **line, **cells} for line in several or [blank]]

    def as_record(self, image: str, row: Answer) -> dict[str, Any]:
        """For JSON, which keeps lists whole."""
        stem = self._stem_for(image, row)
        record = dict(row)
        for name, value in row.items():
            if isinstance(value, Image.Image):
                record[name] = self._save(value, f"{stem}_{name}")
            elif isinstance(value, np.ndarray):
                record[name] = value.tolist()
        return record

    def rows(self) -> list[list[Any]]:
        by_fullness = sorted(self._lines, key=len, reverse=True)
        columns = list(dict.fromkeys(chain.from_iterable(by_fullness)))
        return [columns, *([line.get(column) for column in columns] for line in self._lines)]

    def _stem_for(self, image: str, row: Answer) -> str:
        has_pictures = any(isinstance(value, Image.Image) for value in row.values())
        return self._stems.unused(Path(image).stem) if has_pictures else ""

    def _save(self, picture: Image.Image, stem: str) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{stem}.png"
        save_picture(picture, path)
        self.has_pictures = True
        return str(path)

    def _cells(self, name: str, value: Any, stem: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Image.Image):
            yield name, self._save(value, f"{stem}_{name}")
        elif isinstance(value, np.ndarray):
            yield from ((f"{name}_{n}", round(number, 6)) for n, number in enumerate(value.tolist(), start=1))
        elif isinstance(value, tuple):
            yield name, "|".join(map(str, value))
        elif not isinstance(value, list):
            yield name, value


def as_in_training(answer: Answer, table: Mapping[str, Any]) -> Answer:
    """Only the label columns, filled in as the training `table` was. Other tasks' answers stay whole."""
    columns = table.get("labels") or ["label"]
    given = answer.get("labels")
    if isinstance(given, tuple):
        if table.get("separator") is not None:
            return {columns[0]: table["separator"].join(given)}
        return {name: int(name in given) for name in columns}
    if "label" in answer and "confidence" in answer:
        if len(columns) > 1:
            return {name: int(name == answer["label"]) for name in columns}
        return {"label" if columns[0].isdigit() else columns[0]: answer["label"]}
    numbers = {name: answer[answer_column(name)] for name in columns if answer_column(name) in answer}
    return numbers or answer
