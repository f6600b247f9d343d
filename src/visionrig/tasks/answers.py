"""What `predict` says about an image."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor

from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.masks import Mask
from visionrig.data.targets.outlines import bridged, polygons_of
from visionrig.data.targets.poses import Poses

Answer = dict[str, Any]  # by column


class Rows(list[Answer]):
    """Several answers about one image, which have their columns even if there are none."""

    def __init__(self, columns: Sequence[str] = (), rows: Iterable[Sequence[object]] = ()) -> None:
        super().__init__(dict(zip(columns, row, strict=True)) for row in rows)
        self.columns = columns


class Outline(list[list[float]]):
    """A polygon's corners. In a table it is one cell, of x and y in turn."""

    def __str__(self) -> str:
        return " ".join(f"{value:.10g}" for corner in self for value in corner)


def rank_classes(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The likeliest classes' probabilities and numbers. Of equals, the first class comes first."""
    order = logits.argsort(dim=1, descending=True, stable=True)[:, :count].clone()
    return logits.softmax(1).gather(1, order), order


def name_classes(logits: Tensor, classes: Sequence[str], top_k: int) -> list[Answer]:
    """`label`, `confidence`, `label_2` and so on."""
    confidences, guesses = rank_classes(logits, top_k)
    answers = []
    for labels, probabilities in zip(guesses.tolist(), confidences.tolist(), strict=True):
        answer: Answer = {}
        for place, (label, probability) in enumerate(zip(labels, probabilities, strict=True), start=1):
            suffix = f"_{place}" if place > 1 else ""
            answer[f"label{suffix}"] = classes[label]
            answer[f"confidence{suffix}"] = round(probability, 6)
        answers.append(answer)
    return answers


def given_tags(is_given: Tensor, classes: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(compress(classes, row)) for row in is_given.tolist()]


def name_tags(is_given: Tensor, probabilities: Tensor, classes: Sequence[str]) -> list[Answer]:
    columns = [f"confidence_{name}" for name in classes]
    return [
        {"labels": tags, **{name: round(value, 6) for name, value in zip(columns, row, strict=True)}}
        for tags, row in zip(given_tags(is_given, classes), probabilities.tolist(), strict=True)
    ]


def name_numbers(numbers: Tensor, names: Sequence[str]) -> list[Answer]:
    columns = list(map(answer_column, names))
    rows = [[float(f"{number:.7g}") for number in row] for row in numbers.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def show_mask(mask: Mask) -> Answer:
    return {"mask": mask.as_palette_picture(), "overlay": mask}


def name_objects(found: Boxes, classes: Sequence[str]) -> Answer:
    return {"boxes": list_objects(found, classes), "picture": found}


def list_objects(found: Boxes, classes: Sequence[str]) -> Rows:
    def rounded(values: Any, digits: int) -> list[float]:
        return [round(value, digits) for value in np.asarray(values).tolist()]

    columns: dict[str, Sequence[object]] = {
        "label": [classes[label] for label in found.labels.tolist()],
        "confidence": rounded(found.scores, 6),
    }
    for name, sides in zip(("left", "top", "right", "bottom"), found.boxes.T, strict=True):
        columns[name] = rounded(sides, 2)
    if isinstance(found, Instances):
        columns["area"] = found.areas.tolist()
        columns["outline"] = [
            Outline(bridged(polygons_of(mask, found.size)).tolist()) for mask in found.masks
        ]
    if isinstance(found, Poses):
        for number, name in enumerate(found.skeleton.names):
            columns[f"{name}_x"] = rounded(found.points[:, number, 0], 2)
            columns[f"{name}_y"] = rounded(found.points[:, number, 1], 2)
            columns[f"{name}_confidence"] = rounded(np.asarray(found.point_scores)[:, number], 4)
    return Rows(list(columns), zip(*columns.values(), strict=True))


def answer_column(name: str) -> str:
    """`predict` has columns of its own, which the name of a predicted number must not take."""
    return f"predicted_{name}" if name in ("path", "error") else name
