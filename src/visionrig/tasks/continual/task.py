"""Learning one thing after another, and measuring what is forgotten."""

import copy
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch, joined
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError, suggest
from visionrig.losses.chosen import supervised
from visionrig.metrics.continual import mean_forgetting, stage_accuracies
from visionrig.models.averaging import update_average
from visionrig.models.freezing import thawed
from visionrig.models.outputs import checked_logits
from visionrig.system.spreadsheet import nan_as_blank, write_csv
from visionrig.tasks.answers import Answer, named
from visionrig.tasks.classification import guess_columns
from visionrig.tasks.continual.stages import InTurn, StageBatches, class_names, plan_stages, stage_feed
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Pictures, Records, Task, means
from visionrig.viz.charts import accuracy_matrix
from visionrig.viz.samples import Samples

_FAR_BELOW = -1e4


class Continual(Task):
    """The model has an output for every class of every stage. A stage's own head is its slice of those.

    A copy of the model is kept at each stage's end, so that the test images are needed only once it is over.
    """

    needs = Needs(sets="*")
    compares_with = "classes"
    predict_settings = ("stage",)
    monitor = "top1"
    keeps_last, can_average, can_resize = True, False, False
    stage_of: Tensor
    importance: Tensor

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        facts: dict[str, Any],
        method: Literal["finetune", "replay", "ewc"] = "replay",
        heads: Literal["each", "shared"] = "each",
        groups: Annotated[int, Field(ge=2)] | list[list[str | int]] | None = None,
        memory: PositiveInt = 200,
        ewc_weight: NonNegativeFloat = 100.0,
        ewc_samples: PositiveInt = 200,
        stage: str | int | None = None,
    ) -> None:
        super().__init__(model)
        self.classes, self.method, self.heads, self.memory = classes, method, heads, memory
        self.ewc_weight, self.ewc_samples = ewc_weight, ewc_samples
        self.stages = plan_stages(facts["sets"], groups)
        self.names = [each.name for each in self.stages]
        if stage is not None and str(stage) not in self.names:
            raise UserError(f"task.stage={stage} is not among the stages. {suggest(stage, self.names)}")
        self.asked = None if stage is None else self.stages[self.names.index(str(stage))]
        self.predicts_on = self.asked.source if self.asked else ""
        self.stage_of = nn.Buffer(torch.zeros(len(classes), dtype=torch.int64), persistent=False)
        for number, each in enumerate(self.stages):
            self.stage_of[each.labels] = number
        self.earlier = nn.ModuleList(copy.deepcopy(model).requires_grad_(False) for _ in self.stages[1:])
        self._learns = [parameter.requires_grad for parameter in model.parameters()]
        if method == "ewc":
            self.importance = nn.Buffer(torch.zeros_like(self._flat(model)))

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        if lacking := [name for name, each in feed.sets.items() if each.data.kind != LABELS]:
            raise UserError(f"A stage is learnt from labels, and sets.{lacking[0]} has none.")
        names = class_names(feed)
        return {"classes": [name for each in names.values() for name in each], "sets": names}

    @staticmethod
    def class_counts(feed: Feed, classes: Sequence[str]) -> list[int]:
        feeds = (feed, *feed.sets.values())
        return [count for each in feeds for count in Task.class_counts(each, each.data.classes)]

    def trial(self, images: Tensor) -> Tensor:
        return checked_logits(self.model(images), len(images), len(self.classes))

    def stream(self, feed: Feed) -> Stream:
        feeds = [stage_feed(feed, stage, self.classes) for stage in self.stages]
        for part in ("train", "val", "test"):
            lacking = [
                name for name, each in zip(self.names, feeds, strict=True) if not each.data.counts[part]
            ]
            if lacking and (part == "train" or len(lacking) < len(feeds)):
                raise UserError(
                    f"The stage '{lacking[0]}' has no {part} images, and others have. A set can have a split "
                    "of its own, as in +split@sets.NAME.split=holdout sets.NAME.split.test_size=0.2."
                )
        stream = InTurn(feeds, self.memory if self.method == "replay" else 0)
        len(stream)  # builds each stage's loader, which may refuse
        return stream

    def forward(self, batch: StageBatches, progress: float) -> dict[str, Tensor]:
        mixed = joined(batch.parts)
        logits = self._logits(self.model, mixed.images, mixed.targets)
        if self.chosen_loss:  # It may multiply another head's −inf by a target of 0.
            logits = logits.clamp(min=_FAR_BELOW)
        values = supervised(logits, mixed.targets, self.chosen_loss)
        if self.method == "ewc":
            # One anchor, at the last stage's end, with the stages' importances added up (Huszár).
            drift = self._flat(self.model) - self._flat(self.earlier[max(0, batch.stage - 1)])
            values["penalty"] = (self.importance * drift.square()).sum() * (self.ewc_weight / 2)
            values["loss"] = values["loss"] + values["penalty"]
        return values

    def after_step(self, batches: Sequence[StageBatches], step: int) -> None:
        for batch in batches:
            if batch.finished and batch.stage < len(self.earlier):
                update_average(self.earlier[batch.stage], self.model, 1.0)
                if self.method == "ewc":
                    self.importance += self._fisher(batch.finished)

    def _fisher(self, feed: Feed) -> Tensor:
        """The diagonal of Fisher's information: each image's own squared gradient, for a sampled label."""
        loader = feed.training(stream="fisher")
        rows = loader.rows[loader.draws.permutation(len(loader.rows))[: self.ewc_samples]]
        sample, total = next(loader.only(rows).batches()), torch.zeros_like(self.importance)
        learning = list(compress(self.model.parameters(), self._learns))
        self.model.eval()
        with torch.compiler.set_stance("force_eager"), thawed(learning):  # A callback may have frozen some.
            for image, label in zip(sample.images.split(1), sample.targets.split(1), strict=True):
                logits = self._logits(self.model, image, label)
                loss = functional.cross_entropy(logits, logits.detach().softmax(1).multinomial(1)[0])
                gradients = torch.autograd.grad(loss, learning, materialize_grads=True)
                total += torch.cat([each.flatten() for each in gradients]).square()
        self.model.train()
        return total / len(rows)

    def _flat(self, model: nn.Module) -> Tensor:
        """The parameters that learn, or a copy's counterparts of them, as one vector."""
        return torch.cat([each.flatten() for each in compress(model.parameters(), self._learns)])

    def _logits(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """The labels say only which head each image goes to."""
        logits = model(images).float()
        if self.heads == "shared":
            return logits
        return logits.masked_fill(self.stage_of != self.stage_of[labels, None], -torch.inf)

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        feeds = [stage_feed(feed, stage, self.classes) for stage in self.stages]
        return [each.evaluation(each.data.rows(part)) for each in feeds if each.data.counts[part]]

    def observe(self, batch: Batch, final: bool) -> Records:
        labels, stage = batch.targets, int(self.stage_of[batch.targets[0]])
        logits = self._logits(self.model, batch.images, labels)
        right = torch.full((len(batch), len(self.stages) if final else 1), torch.nan, device=labels.device)
        right[:, -1] = logits.argmax(1) == labels
        for after in range(stage, right.shape[1] - 1):
            right[:, after] = self._logits(self.earlier[after], batch.images, labels).argmax(1) == labels
        loss = functional.cross_entropy(logits, labels, reduction="none")
        return {
            "loss": loss,
            "stage": self.stage_of[labels],
            "right": right,
            "label": labels,
            "guess": logits.argmax(1),
            "confidence": logits.softmax(1).amax(1),
            **self.for_metrics(logits, labels),
        }

    def score(self, records: Records) -> dict[str, float]:
        stages, table = stage_accuracies(records["stage"].numpy(), records["right"].numpy())
        each = {f"top1_{self.names[n]}": float(value) for n, value in zip(stages, table[-1], strict=True)}
        forgetting = {"forgetting": mean_forgetting(table)} if len(table) > 1 else {}
        return {**means(records, "loss"), "top1": float(np.mean(table[-1])), **forgetting, **each}

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        _, table = stage_accuracies(records["stage"].numpy(), records["right"].numpy())
        rows = [(name, *nan_as_blank(row)) for name, row in zip(self.names, table.tolist(), strict=True)]
        write_csv(folder / "matrix.csv", [("after", *self.names), *rows])
        return {"matrix": accuracy_matrix(self.names, table)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        stages = [self.names[each] for each in records["stage"].tolist()]
        return guess_columns(self.classes, records, records["guess"]) | {"stage": stages}

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        labels = self._asked_labels()
        return named(self.model(batch.images)[:, labels], [self.classes[each] for each in labels], top_k)

    def _asked_labels(self) -> list[int]:
        if self.asked:
            return self.asked.labels
        if self.heads == "each" or self.stages[-1].source:
            raise UserError(
                "Stages differ in their heads or their preprocessing, so say which one the images belong to: "
                f"task.stage={'|'.join(self.names)}."
            )
        return list(range(len(self.classes)))

    def exported(self) -> tuple[nn.Module, str]:
        if self.heads == "each" or self.stages[-1].source:
            raise UserError("Stages differ in their heads or preprocessing, so no one export fits them all.")
        return self.model, "logits"
