"""CLEVR v1.0's layout. A sample is one question, and its label the answer."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from visionrig.data.files import folder_holding
from visionrig.data.imageset import ImageSet, consecutive, digest_of
from visionrig.data.readers.image_files import ReadOptions, from_files
from visionrig.data.stores import cache
from visionrig.data.stores.images import SharedImages
from visionrig.data.targets.kind import LazyColumn
from visionrig.data.targets.labels import QUESTIONS, class_numbers
from visionrig.errors import UserError
from visionrig.system.storage import read_json

_PARTS = ("train", "val")  # The test questions are published without answers.
_ATTRIBUTES = {
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "shape": ("cube", "sphere", "cylinder"),
    "material": ("rubber", "metal"),
    "size": ("small", "large"),
}
_TABLE_RADIUS = 3.0


def clevr(root: str, skip_unreadable: bool = False) -> ImageSet:
    top = folder_holding(root, "questions")
    asked = {}
    for part in _PARTS:
        file = top / f"questions/CLEVR_{part}_questions.json"
        if part == "train" or file.exists():
            identity = "questions", str(file)
            rows = cache.cached_value(identity, partial(_read_questions, file), cache.stamp([file]))
            asked[part] = [(f"images/{part}/{name}", *rest) for name, *rest in rows]
    names = {part: dict.fromkeys(row[0] for row in rows) for part, rows in asked.items()}
    paths = {part: [str(top / name) for name in own] for part, own in names.items()}
    photos = from_files(paths, top, ReadOptions(skip_unreadable))
    photo_rows = {photos.name(row): row for row in range(len(photos.labels))}
    kept = {part: [row for row in rows if row[0] in photo_rows] for part, rows in asked.items()}
    shown, questions, answers, kinds = zip(*chain.from_iterable(kept.values()), strict=True)
    index = np.array([photo_rows[name] for name in shown])
    classes = natsorted(set(answers))
    extras: dict[str, Any] = {"question": np.array(questions, object), "kind": np.array(kinds, object)}
    scenes = _read_scenes(top, list(asked), photo_rows)
    if scenes is not None:
        extras["scene"] = LazyColumn(partial(np.take, scenes, axis=0), index)
    digest = digest_of(photos.digest, index, "\n".join(questions + kinds), "" if scenes is None else scenes)
    return replace(
        photos,
        kind=QUESTIONS,
        images=SharedImages(photos.images, index),
        labels=class_numbers(answers, classes),
        classes=classes,
        parts=consecutive(kept),
        names=[photos.name(row) for row in index.tolist()],
        extras=extras,
        groups=index,
        hashes=None if photos.hashes is None else photos.hashes[index],
        digest=digest,
    )


def _read_questions(file: Path) -> list[list[str]]:
    """Each one's image, text, answer and kind. The programs, which are most of the file, are not kept."""
    rows: list[list[str]] = []
    try:
        for asked in read_json(file)["questions"]:
            answer = asked["answer"]
            if isinstance(answer, bool):
                answer = "yes" if answer else "no"
            rows.append(
                [str(asked["image_filename"]), asked["question"].strip(), str(answer), _kind_of(asked)]
            )
    except (KeyError, TypeError, AttributeError):
        raise UserError(
            f"{file}: question {len(rows)} needs an image_filename, a question and an answer."
        ) from None
    if not rows:
        raise UserError(f"{file} has no questions.")
    return rows


def _kind_of(question: dict[str, Any]) -> str:
    """The paper's five kinds, by the function that the question's program ends in."""
    last = (question.get("program") or [{}])[-1]
    function = last.get("function") or last.get("type") or "other"
    if function in ("equal_integer", "less_than", "greater_than"):
        return "compare_integer"
    verb = function.partition("_")[0]
    return {"query": "query_attribute", "equal": "compare_attribute"}.get(verb, function)


def _read_scenes(top: Path, parts: list[str], photo_rows: dict[str, int]) -> np.ndarray | None:
    """[images, objects, 18]: a position and one-hot attributes. Rows past an image's objects are zero."""
    files = {part: top / f"scenes/CLEVR_{part}_scenes.json" for part in parts}
    if not any(map(Path.exists, files.values())):
        return None
    described = {}
    for part, file in files.items():
        try:
            for scene in read_json(file)["scenes"]:
                objects = list(map(_describe, scene["objects"]))
                described[f"images/{part}/{scene['image_filename']}"] = objects
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{file} does not describe its objects as CLEVR does: {error}") from None
    if missing := [name for name in photo_rows if not described.get(name)]:
        raise UserError(f"{top / 'scenes'} describes no object of {missing[0]}.")
    table = np.zeros((len(photo_rows), max(map(len, described.values())), 18), np.float32)
    for name, row in photo_rows.items():
        table[row, : len(described[name])] = described[name]
    return table


def _describe(thing: dict[str, Any]) -> list[float]:
    x, y, z = (value / _TABLE_RADIUS for value in thing["3d_coords"])
    for key, values in _ATTRIBUTES.items():
        if thing[key] not in values:
            raise ValueError(f"it has no {key} '{thing[key]}'")
    return [x, y, z, *(float(value == thing[key]) for key, values in _ATTRIBUTES.items() for value in values)]
