"""Answering a question about an image, by choosing among the answers that the set has."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError, some
from visionrig.losses.chosen import supervised_values
from visionrig.models.head import check_logits
from visionrig.system.console import log
from visionrig.tasks.answers import Answer, name_classes
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits, means
from visionrig.viz.samples import Samples, typical_samples
from visionrig.viz.sheets import LARGE_CELL, contact_sheet

_RESERVED = ["<padding>", "<unknown>"]
_SHOWN = 12


@dataclass(eq=False, repr=False)
class QuestionAnswering(BuiltInTask):
    """The model gets the images, or the scenes if its `source` says so, and the questions' word numbers."""

    needs = Needs(targets="questions")
    traits = Traits(compares_with="classes")
    predict_settings = ("question",)
    monitor = "top1"

    classes: Sequence[str]
    facts: dict[str, Any]
    question: str | None = None

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.source = getattr(model, "source", "pixels")
        try:
            inspect.signature(model.forward).bind("images", "questions")
        except TypeError:
            raise UserError(
                "This task's model takes images and questions, as model=relation_network does."
            ) from None
        self.numbers = {word: number for number, word in enumerate(self.facts["vocabulary"])}
        if unknown := [word for word in words(self.question or "") if word not in self.numbers]:
            log.warning(f"No training question had these words: {some(unknown)}")

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        extras = feed.data.extras
        rows = feed.data.rows("train")
        known = {word for question in set(extras["question"][rows]) for word in words(question)}
        width = extras["scene"][rows[:1]].shape[-1] if "scene" in extras else None
        return {"vocabulary": [*_RESERVED, *sorted(known)], "scene_width": width}

    def stream(self, feed: Feed) -> Stream:
        return super().stream(feed if self.source == "pixels" else feed.without_images())

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        is_on_page = part == "test" or not feed.data.counts["test"]
        needs_images = self.source == "pixels" or is_on_page
        return super().evaluation(feed if needs_images else feed.without_images(), part)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return supervised_values(self.compute_outputs(batch), batch.targets, self.chosen_loss)

    def observe(self, batch: Batch, final: bool) -> Records:
        logits = self.compute_outputs(batch)
        guesses = logits.argmax(1)
        return {
            "loss": functional.cross_entropy(logits, batch.targets, reduction="none"),
            "top1": guesses == batch.targets,
            "guess": guesses,
            "kind": list(batch.extras["kind"]),
            **self.for_metrics(logits, batch.targets),
        }

    def score(self, records: Records) -> dict[str, float]:
        right = records["top1"].numpy()
        kinds = np.array(records["kind"])
        by_kind = {f"top1_{kind}": float(right[kinds == kind].mean()) for kind in np.unique(kinds)}
        return means(records, "loss", "top1") | by_kind

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        numbers = typical_samples(loader, _SHOWN)
        data = loader.data
        rows = loader.rows[numbers]
        captions = [
            f"{data.caption(row)}; the model says {self.classes[guess]}"
            for row, guess in zip(rows, records["guess"][numbers].tolist(), strict=True)
        ]
        images = list(map(data.thumbnail, rows))
        return {"answers": contact_sheet(images, captions, 4, "Questions and answers", LARGE_CELL)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        return {
            "question": [data.extras["question"][row] for data, row in samples],
            "label": [self.classes[guess] for guess in records["guess"].tolist()],
            "true_label": [data.classes[data.labels[row]] for data, row in samples],
            "loss": records["loss"].tolist(),
        }

    def compute_outputs(self, batch: Batch) -> Tensor:
        """New images come without questions, so they are asked `task.question`."""
        if self.source == "scenes" and "scene" not in batch.extras:
            raise UserError(
                "This run answers from scene descriptions, and these images come without any. "
                "Score it with eval, on a set that has them."
            )
        if "question" not in batch.extras and not self.question:
            raise UserError('Say what to ask of the images, as in "task.question=How many cubes are there?"')
        seen = on_device(batch.extras["scene"], batch.images) if self.source == "scenes" else batch.images
        questions = batch.extras.get("question", [str(self.question)] * len(batch))
        rows = [[self.numbers.get(word, 1) for word in words(question)] or [1] for question in questions]
        longest = max(map(len, rows))
        numbers = on_device(np.array([row + [0] * (longest - len(row)) for row in rows]), seen)
        return check_logits(self.model(seen, numbers), len(seen), len(self.classes))

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return name_classes(outputs, self.classes, top_k)

    def embeddings_of(self, batch: Batch) -> Tensor:
        raise UserError("This run's features depend on a question, so images alone have no embedding.")


def words(question: str) -> list[str]:
    return re.findall(r"\w+|[;,]", question.lower())
