"""The seam between the one loop and any learning problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from PIL import Image
from torch import Tensor, nn

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError, suggest
from visionrig.losses.chosen import ChosenLoss
from visionrig.metrics.metric import Metric
from visionrig.models.head import head_of, pooled_head_input
from visionrig.runs.scores import figure
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.viz.page import Gallery, Section
from visionrig.viz.samples import Samples, highest_first

Records = dict[str, Any]  # tensors or lists, each with one entry for each sample
Pictures = dict[str, Image.Image]  # by name
Columns = dict[str, Sequence[Any]]  # of predictions.csv, by heading
Findings = dict[str, Section]  # of the run's page, by name

SAMPLE = "sample number"  # the column that says whose each line is, if samples may have several

# The records that `metrics` are computed from. A task's own `score` never sees them.
OUTPUTS, TARGETS, SUMMARIES = "outputs for metrics", "targets for metrics", "summaries for metrics"


class Task(nn.Module, ABC):
    """Its `state_dict` is all that a checkpoint keeps of it, so any state must be a parameter or a buffer."""

    needs: ClassVar[Needs] = Needs()
    eval_settings: ClassVar[tuple[str, ...]] = ()  # those that `eval` may change after training
    predict_settings: ClassVar[tuple[str, ...]] = ()  # likewise
    monitor: str  # the validation metric that picks the checkpoint and ranks a sweep
    higher_is_better: bool | None = None  # None suits a metric that visionrig knows, such as top1 or loss
    keeps_last = False  # for a task whose validation score cannot tell the best checkpoint
    can_average = True  # false if it holds state that `trainer.ema` would blur
    can_resize = True  # false if `trainer.progressive_sizes` must not shrink its training batches
    saves_each_epoch = True  # false if an epoch takes less time than writing a checkpoint does
    always_initializes = False  # true if `initialize` is also for a run that starts from `init_from`
    exports_batches = True  # false if the module that `exported` gives takes one image at a time
    predicts_on = ""  # the one of `sets` whose preprocessing `predict` and `export` use, if not `dataset`'s
    # What its outputs are compared with, so that a loss or a metric for something else can be refused.
    compares_with: ClassVar[Literal["classes", "label sets", "numbers", "boxes"] | None] = None

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # Both are set once the task has been built, if the config has `loss` or `metrics`.
        self.chosen_loss: ChosenLoss | None = None
        self.chosen_metrics: dict[str, Metric] = {}
        self.is_concluding = False  # true once a run scores its chosen weights, for its page and its tables

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """Plain values that the model and the task are built with, as `facts`. The run keeps them."""
        return {}

    @staticmethod
    def class_counts(feed: Feed, classes: Sequence[str]) -> list[int]:
        """How many training samples each of the model's classes has, for a loss that asks."""
        labels = feed.data.kind.classes_in(feed.data, feed.data.rows("train"))
        counts = dict(zip(feed.data.classes, np.bincount(labels).tolist(), strict=False))
        return [counts.get(name, 0) for name in classes]

    @property
    def answering(self) -> nn.Module:
        """The network that `predict` runs."""
        return self.model

    def trial(self, images: Tensor) -> object:
        """Called on blank images before the run starts, to refuse a model that does not fit."""
        return self.model(images)

    def head_parameters(self) -> list[nn.Parameter]:
        """Those that are not the backbone's: the model's head, and whatever the task adds."""
        in_model = set(self.model.parameters())
        return [*head_of(self.model).parameters(), *(p for p in self.parameters() if p not in in_model)]

    def stream(self, feed: Feed) -> Stream:
        return feed.training()

    def initialize(self, feed: Feed) -> None:
        """Called once, before the first step of a run that starts from scratch."""
        if callable(from_data := getattr(self.model, "initialize", None)):
            from_data(next(feed.training().batches()).images)

    @abstractmethod
    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        """Means over the batch: `loss`, which is minimised, and any others, which are logged.

        `progress` runs from 0 to 1 over the run.
        """

    def after_step(self, batches: Sequence[Any], step: int) -> None:
        """Called on every rank, once the optimiser has learnt from these batches. Steps count from 0."""

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        """What is scored as `val` or as `test`. The loaders' records are joined."""
        return [feed.evaluation(feed.data.rows(part))] if feed.data.counts[part] else []

    @abstractmethod
    def observe(self, batch: Batch, final: bool) -> Records:
        """What scoring needs of each sample. `final` is false for the validations during training."""

    def for_metrics(self, outputs: Any, targets: Any) -> Records:
        """What `observe` adds to its records so that `metrics` can be computed. Without any, it is empty."""
        return {OUTPUTS: outputs, TARGETS: targets} if self.chosen_metrics else {}

    def calibrate(self, records: Records) -> None:
        """Called with each validation's records before they are scored, to set buffers such as thresholds."""

    @abstractmethod
    def score(self, records: Records) -> dict[str, float]:
        """Metrics from the records of a whole part, gathered from all ranks."""

    def per_image(self, records: Records) -> dict[str, np.ndarray]:
        """For metrics that are means over the samples, the values that they are the means of.

        A record that is named as its metric is found without this. Other metrics need `scores_of_subsets`.
        """
        return {}

    def scores_of_subsets(self, records: Records, subsets: Sequence[np.ndarray]) -> list[dict[str, float]]:
        """`score` for each of these arrays of sample numbers. A task may know a quicker way."""
        return [self.score(subset(records, each)) for each in subsets]

    @abstractmethod
    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        """An answer for each image. The batch's targets mean nothing.

        An `Annotation` among the columns becomes a picture of it on the original image.
        """

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        """Write any tables about a scored part into `folder`. `loader` is the first of that part's."""
        return {}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """What predictions.csv says of each scored sample. By default, each record that is one value."""
        lists = {name: each.tolist() for name, each in records.items() if getattr(each, "ndim", 0) == 1}
        return lists | {
            name: each
            for name, each in records.items()
            if isinstance(each, list) and all(isinstance(one, str | int | float) for one in each)
        }

    def findings(self, records: Records, samples: Samples) -> Findings:
        """Parts of the run's page. One that is named as a picture of `describe` stands in for that."""
        if getattr(losses := records.get("loss"), "ndim", 0) != 1:
            return {}
        assert losses is not None
        leading = takewhile(lambda each: each[0] != "loss", self.tabulate(records, samples).items())
        columns = dict(islice(leading, 4)) | {"loss": losses.tolist()}

        def lines(number: int) -> list[str]:
            cells = ((name, each[number]) for name, each in columns.items())
            return [f"{name}: {figure(cell) if isinstance(cell, float) else cell}" for name, cell in cells]

        cards = samples.cards(highest_first(losses.float().numpy()), lines)
        return {"mistakes": Gallery("The highest losses", cards)}

    def choose_settings(self, records: Records) -> dict[str, Any]:
        """From the final validation, values for those of the task's settings that can be `auto`."""
        return {}

    def embeddings_of(self, batch: Batch) -> Tensor:
        """[N, width] features, as they go into the head."""
        return pooled_head_input(self.answering, batch.images)

    def exported(self) -> tuple[nn.Module, str]:
        """A module from normalised images to one tensor, and that tensor's name."""
        raise UserError(
            f"A {type(self).__name__} run cannot be exported, as it is no function from one image tensor to "
            "one other. Use visionrig.load or visionrig predict."
        )

    def export_notes(self) -> dict[str, Any]:
        """Plain values that the user of an exported model needs, for the JSON file beside it."""
        return {}


def monitored(task: Task, scores: Mapping[str, float]) -> float:
    if task.monitor not in scores:
        raise UserError(
            f"{type(task).__name__} monitors '{task.monitor}', but scores no such metric. "
            + suggest(task.monitor, scores)
        )
    return scores[task.monitor]


def subset(records: Records, samples: np.ndarray) -> Records:
    return {
        name: values[samples] if isinstance(values, Tensor) else [values[each] for each in samples]
        for name, values in records.items()
    }


def means(records: Records, *names: str) -> dict[str, float]:
    """numpy adds in the same order whatever the thread count."""
    return {name: float(records[name].double().numpy().mean()) for name in names}
