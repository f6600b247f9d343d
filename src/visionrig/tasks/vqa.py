"""Answering a question about an image, by choosing among the answers that the set has."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError, some
from visionrig.losses.chosen import supervised
from visionrig.models.outputs import checked_logits
from visionrig.system.console import log
from visionrig.tasks.answers import Answer, named
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Pictures, Records, Task, means
from visionrig.viz.samples import Samples
from visionrig.viz.sheets import LARGE_CELL, contact_sheet

_RESERVED = ["<padding>", "<unknown>"]
_SHOWN = 12


class QuestionAnswering(Task):
    """The model gets the images, or the scenes if its `source` says so, and the questions' word numbers."""

    needs = Needs(targets="questions")
    compares_with = "classes"
    predict_settings = ("question",)
    monitor = "top1"

    def __init__(
        self, model: nn.Module, classes: Sequence[str], facts: dict[str, Any], question: str | None = None
    ) -> None:
        super().__init__(model)
        self.classes, self.question, self.source = classes, question, getattr(model, "source", "pixels")
        self.scene_width, self.numbers = (
            facts["scene_width"],
            {word: n for n, word in enumerate(facts["vocabulary"])},
        )
        if unknown := [word for word in words(question or "") if word not in self.numbers]:
            log.warning(f"No training question had these words: {some(unknown)}")

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        extras, rows = feed.data.extras, feed.data.rows("train")
        known = {word for question in set(extras["question"][rows]) for word in words(question)}
        width = extras["scene"][rows[:1]].shape[-1] if "scene" in extras else None
        return {"vocabulary": [*_RESERVED, *sorted(known)], "scene_width": width}

    def trial(self, images: Tensor) -> Tensor:
        try:
            return self._logits(
                torch.ones(1, 1, self.scene_width) if self.source == "scenes" else images, ["?"]
            )
        except TypeError:
            raise UserError(
                "This task's model takes images and questions, as model=relation_network does."
            ) from None

    def _logits(self, seen: Tensor, questions: Iterable[str]) -> Tensor:
        rows = [[self.numbers.get(word, 1) for word in words(each)] or [1] for each in questions]
        longest = max(map(len, rows))
        numbers = on_device(np.array([row + [0] * (longest - len(row)) for row in rows]), seen)
        return checked_logits(self.model(seen, numbers), len(seen), len(self.classes))

    def _answer(self, batch: Batch) -> Tensor:
        if self.source != "scenes":
            return self._logits(batch.images, batch.extras["question"])
        if "scene" not in batch.extras:
            raise UserError("This run answers from scene descriptions, and these images come without any.")
        return self._logits(on_device(batch.extras["scene"], batch.images), batch.extras["question"])

    def stream(self, feed: Feed) -> Stream:
        return super().stream(feed if self.source == "pixels" else feed.without_images())

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        pictured = part == "test" or not feed.data.counts["test"]
        return super().evaluation(
            feed if self.source == "pixels" or pictured else feed.without_images(), part
        )

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return supervised(self._answer(batch), batch.targets, self.chosen_loss)

    def observe(self, batch: Batch, final: bool) -> Records:
        logits = self._answer(batch)
        loss, guesses = functional.cross_entropy(logits, batch.targets, reduction="none"), logits.argmax(1)
        return {
            "loss": loss,
            "top1": guesses == batch.targets,
            "guess": guesses,
            "kind": list(batch.extras["kind"]),
            **self.for_metrics(logits, batch.targets),
        }

    def score(self, records: Records) -> dict[str, float]:
        right, kinds = records["top1"].numpy(), np.array(records["kind"])
        by_kind = {
            f"top1_{kind}": float(right[kinds == kind].mean()) for kind in sorted(set(records["kind"]))
        }
        return means(records, "loss", "top1") | by_kind

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        if self.source == "scenes":
            raise UserError("This run answers from scene descriptions, not from images. Score it with eval.")
        if not self.question:
            raise UserError('Say what to ask of the images, as in "task.question=How many cubes are there?"')
        return named(self._logits(batch.images, [self.question] * len(batch)), self.classes, top_k)

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        asked = [samples[number] for number in range(len(samples))]
        return {
            "question": [data.extras["question"][row] for data, row in asked],
            "label": [self.classes[each] for each in records["guess"].tolist()],
            "true_label": [data.classes[data.labels[row]] for data, row in asked],
            "loss": records["loss"].tolist(),
        }

    def embeddings_of(self, batch: Batch) -> Tensor:
        raise UserError("This run's features depend on a question, so images alone have no embedding.")

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        data, rows = loader.data, loader.some_rows(_SHOWN)
        guesses = records["guess"][np.isin(loader.rows, rows)].tolist()
        captions = [
            f"{data.caption(row)}; the model says {self.classes[guess]}"
            for row, guess in zip(rows, guesses, strict=True)
        ]
        images = list(map(data.thumbnail, rows))
        return {
            "answers": contact_sheet(
                images, captions, columns=4, title="Questions and answers", cell=LARGE_CELL
            )
        }


def words(question: str) -> list[str]:
    return re.findall(r"\w+|[;,]", question.lower())
