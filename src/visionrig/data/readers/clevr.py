"""CLEVR v1.0's layout. A sample is one question, and its label the answer."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from visionrig.data.imageset import ImageSet, consecutive, digest_of
from visionrig.data.readers.files import from_files
from visionrig.data.readers.tree import existing_folder, holding
from visionrig.data.stores import cache
from visionrig.data.stores.images import SharedImages
from visionrig.data.targets.labels import NO_CLASS
from visionrig.data.targets.questions import QUESTIONS
from visionrig.errors import UserError
from visionrig.system.storage import read_json

_PARTS = ("train", "val")  # the test questions are published without answers
_ATTRIBUTES = {
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "shape": ("cube", "sphere", "cylinder"),
    "material": ("rubber", "metal"),
    "size": ("small", "large"),
}
_TABLE_RADIUS = 3.0


@dataclass(frozen=True)
class _ByImage:
    """A column whose entries the questions about one image share."""

    entries: np.ndarray
    images: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.entries[self.images[rows]]


def clevr(root: str, skip_unreadable: bool = False) -> ImageSet:
    top = holding(existing_folder(root), "questions")
    files = {part: top / f"questions/CLEVR_{part}_questions.json" for part in _PARTS}
    asked = {part: _questions(file) for part, file in files.items() if part == "train" or file.exists()}
    entries = {
        part: [
            (str(top / "images" / part / name), NO_CLASS) for name in dict.fromkeys(row[0] for row in rows)
        ]
        for part, rows in asked.items()
    }
    photos = from_files(entries, top, None, skip_unreadable)
    place = {photos.name(row): row for row in range(len(photos.labels))}
    kept = {
        part: [(place[key], *rest) for name, *rest in rows if (key := f"images/{part}/{name}") in place]
        for part, rows in asked.items()
    }
    shown, questions, answers, kinds = zip(*(row for rows in kept.values() for row in rows), strict=True)
    index, classes = np.array(shown), natsorted(set(answers))
    extras: dict[str, Any] = {"question": np.array(questions, object), "kind": np.array(kinds, object)}
    scenes = _scenes(top, list(asked), place)
    if scenes is not None:
        extras["scene"] = _ByImage(scenes, index)
    return replace(
        photos,
        kind=QUESTIONS,
        images=SharedImages(photos.images, index),
        labels=np.array(list(map({name: n for n, name in enumerate(classes)}.get, answers))),
        classes=classes,
        parts=consecutive({part: len(rows) for part, rows in kept.items()}),
        names=[photos.name(row) for row in shown],
        extras=extras,
        groups=index,
        hashes=None if photos.hashes is None else photos.hashes[index],
        digest=digest_of(
            photos.digest, index, "\n".join(questions + kinds), "" if scenes is None else scenes
        ),
    )


def _questions(file: Path) -> list[list[str]]:
    """Each one's image, text, answer and kind. The programs, which are most of the file, are not kept."""

    def read() -> list[list[str]]:
        content, rows = read_json(file), list[list[str]]()
        try:
            for each in content["questions"]:
                answer = (
                    {True: "yes", False: "no"}[each["answer"]]
                    if type(each["answer"]) is bool
                    else each["answer"]
                )
                rows.append([str(each["image_filename"]), each["question"].strip(), str(answer), _kind(each)])
        except (KeyError, TypeError, AttributeError):
            raise UserError(
                f"{file}: question {len(rows)} needs an image_filename, a question and an answer."
            ) from None
        if not rows:
            raise UserError(f"{file} has no questions.")
        return rows

    return cache.cached_value(("questions", str(file)), read, cache.stamp([file]))


def _kind(question: dict[str, Any]) -> str:
    """The paper's five kinds, by the function that the question's program ends in."""
    last = (question.get("program") or [{}])[-1]
    function = last.get("function") or last.get("type") or "other"
    if function in ("equal_integer", "less_than", "greater_than"):
        return "compare_integer"
    return {"query": "query_attribute", "equal": "compare_attribute"}.get(
        function.partition("_")[0], function
    )


def _scenes(top: Path, parts: list[str], place: dict[str, int]) -> np.ndarray | None:
    """[images, objects, 18]: a position and one-hot attributes. Rows past an image's objects are zero."""
    files = {part: top / f"scenes/CLEVR_{part}_scenes.json" for part in parts}
    if not any(map(Path.exists, files.values())):
        return None
    described = {}
    for part, file in files.items():
        try:
            for scene in read_json(file)["scenes"]:
                described[f"images/{part}/{scene['image_filename']}"] = list(
                    map(_described, scene["objects"])
                )
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{file} does not describe its objects as CLEVR does: {error}") from None
    if missing := [name for name in place if not described.get(name)]:
        raise UserError(f"{top / 'scenes'} describes no object of {missing[0]}.")
    table = np.zeros((len(place), max(map(len, described.values())), 18), np.float32)
    for name, row in place.items():
        table[row, : len(described[name])] = described[name]
    return table


def _described(thing: dict[str, Any]) -> list[float]:
    x, y, z = (value / _TABLE_RADIUS for value in thing["3d_coords"])
    for key, values in _ATTRIBUTES.items():
        if thing[key] not in values:
            raise ValueError(f"it has no {key} '{thing[key]}'")
    return [x, y, z, *(float(value == thing[key]) for key, values in _ATTRIBUTES.items() for value in values)]
