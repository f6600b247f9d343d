"""Learning one thing after another, and measuring what is forgotten."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch, join_batches
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError, suggest
from visionrig.losses.chosen import supervised_values
from visionrig.models.head import check_logits
from visionrig.models.parameters import thawed, update_average
from visionrig.tasks.answers import Answer, name_classes
from visionrig.tasks.classification import guess_columns
from visionrig.tasks.continual_stages import InTurn, Stage, StageBatches, class_names, plan_stages, stage_feed
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits, means
from visionrig.viz import charts
from visionrig.viz.samples import Samples, write_score_table

_FAR_BELOW = -1e4


@dataclass(eq=False, repr=False)
class Continual(BuiltInTask):
    """The model has an output for every class of every stage. A stage's own head is its slice of those.

    A copy of the model is kept at each stage's end, so that the test images are needed only once it is over.
    """

    needs = Needs(sets="*")
    traits = Traits(compares_with="classes")
    predict_settings = ("stage",)
    monitor = "top1"
    keeps_last = True
    can_average = can_resize = False

    classes: Sequence[str]
    facts: dict[str, Any]
    method: Literal["finetune", "replay", "ewc"] = "replay"
    heads: Literal["each", "shared"] = "each"
    groups: Annotated[int, Field(ge=2)] | list[list[str | int]] | None = None
    memory: PositiveInt = 200
    ewc_weight: NonNegativeFloat = 100.0
    ewc_samples: PositiveInt = 200
    stage: str | int | None = None

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.stages = plan_stages(self.facts["sets"], self.groups)
        self.names = [stage.name for stage in self.stages]
        self.asked = None if self.stage is None else self._find_stage(str(self.stage))
        self.predicts_on = self.asked.source if self.asked else ""
        self.stage_of: Tensor = nn.Buffer(torch.zeros(len(self.classes), dtype=torch.int64), persistent=False)
        for number, stage in enumerate(self.stages):
            self.stage_of[stage.labels] = number
        self.earlier = nn.ModuleList(copy.deepcopy(model).requires_grad_(False) for _ in self.stages[1:])
        self._learns = [parameter.requires_grad for parameter in model.parameters()]
        if self.method == "ewc":
            self.importance: Tensor = nn.Buffer(torch.zeros_like(self._flat(model)))

    def _find_stage(self, name: str) -> Stage:
        if name not in self.names:
            raise UserError(f"task.stage={name} is not among the stages. {suggest(name, self.names)}")
        return self.stages[self.names.index(name)]

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        if lacking := [name for name, own in feed.sets.items() if own.data.kind != LABELS]:
            raise UserError(f"A stage is learnt from labels, and sets.{lacking[0]} has none.")
        names = class_names(feed)
        return {"classes": list(chain(*names.values())), "sets": names}

    def stream(self, feed: Feed) -> Stream:
        feeds = [stage_feed(feed, stage, self.classes) for stage in self.stages]
        for part in ("train", "val", "test"):
            lacking = [name for name, own in zip(self.names, feeds, strict=True) if not own.data.counts[part]]
            if lacking and (part == "train" or len(lacking) < len(feeds)):
                raise UserError(
                    f"The stage '{lacking[0]}' has no {part} images, and others have. A set can have a split "
                    "of its own, as in +split@sets.NAME.split=holdout sets.NAME.split.test_size=0.2."
                )
        stream = InTurn(feeds, self.memory if self.method == "replay" else 0)
        len(stream)  # This builds each stage's loader, which may refuse the data.
        return stream

    def forward(self, batch: StageBatches, progress: float) -> dict[str, Tensor]:
        mixed = join_batches(batch.parts)
        logits = self._logits(self.model, mixed.images, mixed.targets)
        if self.chosen_loss:  # It may multiply another head's −inf by a target of 0.
            logits = logits.clamp(min=_FAR_BELOW)
        values = supervised_values(logits, mixed.targets, self.chosen_loss)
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
        sample = next(loader.only(rows).batches())
        total = torch.zeros_like(self.importance)
        learning = list(compress(self.model.parameters(), self._learns))
        self.model.eval()
        with torch.compiler.set_stance("force_eager"), thawed(learning):  # A callback may have frozen some.
            for image, label in zip(sample.images.split(1), sample.targets.split(1), strict=True):
                logits = self._logits(self.model, image, label)
                loss = functional.cross_entropy(logits, logits.detach().softmax(1).multinomial(1)[0])
                gradients = torch.autograd.grad(loss, learning, materialize_grads=True)
                total += torch.cat([gradient.flatten() for gradient in gradients]).square()
        self.model.train()
        return total / len(rows)

    def _flat(self, model: nn.Module) -> Tensor:
        """The parameters that learn, or a copy's counterparts of them, as one vector."""
        return torch.cat([parameter.flatten() for parameter in compress(model.parameters(), self._learns)])

    def _logits(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """The labels say only which head each image goes to."""
        logits = check_logits(model(images), len(images), len(self.classes))
        if self.heads == "shared":
            return logits
        return logits.masked_fill(self.stage_of != self.stage_of[labels, None], -torch.inf)

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        feeds = [stage_feed(feed, stage, self.classes) for stage in self.stages]
        return [own.evaluation(own.data.rows(part)) for own in feeds if own.data.counts[part]]

    def observe(self, batch: Batch, final: bool) -> Records:
        labels = batch.targets
        stage = int(self.stage_of[labels[0]])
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
        by_stage = {f"top1_{self.names[n]}": float(value) for n, value in zip(stages, table[-1], strict=True)}
        forgetting = {"forgetting": mean_forgetting(table)} if len(table) > 1 else {}
        return {**means(records, "loss"), "top1": float(np.mean(table[-1])), **forgetting, **by_stage}

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        _, table = stage_accuracies(records["stage"].numpy(), records["right"].numpy())
        columns = {"after": self.names, **dict(zip(self.names, table.T, strict=True))}
        return {
            "stages": write_score_table(folder / "matrix.csv", "After each stage", columns),
            "matrix": charts.accuracy_matrix(self.names, table),
        }

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        stages = [self.names[stage] for stage in records["stage"].tolist()]
        return guess_columns(self.classes, records, records["guess"]) | {"stage": stages}

    def compute_outputs(self, batch: Batch) -> Tensor:
        """The logits of all stages' classes."""
        return check_logits(self.model(batch.images), len(batch), len(self.classes))

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        labels = self._asked_labels()
        return name_classes(outputs[:, labels], [self.classes[label] for label in labels], top_k)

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


def stage_accuracies(stages: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stages that have images, and a matrix with a column for each and a row for each stage's end.

    A stage that was still to come has NaN.
    """
    present = np.unique(stages)
    return present, np.stack([right[stages == stage].mean(0, np.float64) for stage in present], axis=1)


def mean_forgetting(table: np.ndarray) -> float:
    """How far a stage has fallen from its best earlier accuracy, on average over all stages but the last."""
    earlier = ~np.isnan(table[-2])
    drops = np.nanmax(table[:-1, earlier], axis=0) - table[-1, earlier]
    return float(drops.mean()) if len(drops) else 0.0
