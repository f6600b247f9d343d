"""What `predict` says about an image."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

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


def answer_column(name: str) -> str:
    """`predict` has columns of its own, which the name of a predicted number must not take."""
    return f"predicted_{name}" if name in ("path", "error") else name
