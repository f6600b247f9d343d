"""The seam between the one loop and any learning problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torch.optim import Optimizer

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError, suggest
from visionrig.losses.chosen import ChosenLoss
from visionrig.metrics.metric import Metric
from visionrig.models.head import pooled_head_input
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.viz.page import Section
from visionrig.viz.samples import Samples

Records = dict[str, Any]  # tensors or lists, each with one entry for each sample
Description = dict[str, Image.Image | Section]  # of a scored part, by name
Columns = dict[str, Sequence[Any]]  # of predictions.csv, by heading
TEMPERATURE = "confidence_temperature"  # its name among what validation has chosen
SAMPLE = "sample number"  # the column that says whose each line is, if samples may have several
# The records that `metrics` are computed from. A task's own `score` never sees them.
OUTPUTS, TARGETS, SUMMARIES = "outputs for metrics", "targets for metrics", "summaries for metrics"


@dataclass(frozen=True)
class Traits:
    """What shared code must know about a task, so that it never has to ask which task it has."""

    # What the outputs are compared with. A loss or a metric for something else is refused.
    compares_with: Literal["classes", "identities", "label sets", "numbers", "boxes"] | None = None
    # Whether the network takes images alone, and gives one number for each of the set's classes.
    has_plain_head: bool = False
    answered_by: str = "model"  # the submodule that `predict` runs
    learns_from_features: bool = False  # whether the backbone runs only once, which makes epochs very short

    @property
    def is_classifier(self) -> bool:
        return self.has_plain_head and self.compares_with == "classes"


class Task(nn.Module, ABC):
    """Its `state_dict` is all that a checkpoint keeps of it, so any state must be a parameter or a buffer."""

    needs: ClassVar[Needs] = Needs()
    traits: ClassVar[Traits] = Traits()
    eval_settings: ClassVar[tuple[str, ...]] = ()  # those that `eval` may change after training
    predict_settings: ClassVar[tuple[str, ...]] = ()  # those that `predict` may change
    export_settings: ClassVar[tuple[str, ...]] = ()  # those that `export` may change
    monitor: str  # the validation metric that picks the checkpoint and ranks a sweep
    higher_is_better: bool | None = None  # None suits a metric that visionrig knows, such as top1 or loss
    keeps_last = False  # for a task whose validation score cannot tell the best checkpoint
    can_average = True  # false if it holds state that `trainer.ema` would blur
    can_resize = True  # false if `trainer.progressive_sizes` must not shrink its training batches
    only_feeds_model = False  # true if its one use of its images is to hand them to the model as they are
    takes_tiles = False  # true if it scores and answers for the `tiled` images of a batch
    predicts_on = ""  # the one of `sets` whose preprocessing `predict` and `export` use, if not `dataset`'s
    confidence_temperature = 1.0  # by which a classifier divides the logits of its answers

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # Both are set once the task has been built, if the config has `loss` or `metrics`.
        self.chosen_loss: ChosenLoss | None = None
        self.chosen_metrics: dict[str, Metric] = {}

    # Training

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """Plain values that the model and the task are built with, as `facts`. The run keeps them."""
        return {}

    def initialize(self, feed: Feed, *, from_scratch: bool) -> None:
        """Called once, before the first step. A run with `init_from` does not start `from_scratch`."""
        initialize_model = getattr(self.model, "initialize", None)
        if from_scratch and callable(initialize_model):
            initialize_model(next(feed.training().batches()).images)

    def stream(self, feed: Feed) -> Stream:
        """The training batches. It is also called before the run starts, so it can refuse the data."""
        return feed.training(views=self.needs.view_names(feed))

    @abstractmethod
    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        """Means over the batch: `loss`, which is minimised, and any others, which are logged.

        `progress` runs from 0 to 1 over the run.
        """

    def optimizers(self, build: Callable[..., Optimizer]) -> dict[str, Optimizer]:
        """`build(module, **changes)` makes the config's optimiser for a module, with any changed settings.

        With several, each step has a phase for each in turn, whose name `forward` gets as a third argument.
        """
        return {"": build(self)}  # The whole task, so that a learnt loss or a second head is trained too.

    def after_step(self, batches: Sequence[Any], step: int) -> None:
        """Called on every rank, once the optimiser has learnt from these batches. Steps count from 0."""

    # Scoring

    def evaluation(self, feed: Feed, part: str) -> list[Loader]:
        """What is scored as `val` or as `test`. The loaders' records are joined."""
        return [feed.evaluation(feed.data.rows(part))] if feed.data.counts[part] else []

    @abstractmethod
    def observe(self, batch: Batch, final: bool) -> Records:
        """What scoring needs of each sample. `final` is false for the validations during training."""

    def for_metrics(self, outputs: Any, targets: Any) -> Records:
        """What `observe` adds to its records so that `metrics` can be computed. Without any, it is empty."""
        return {OUTPUTS: outputs, TARGETS: targets} if self.chosen_metrics else {}

    def calibrate(self, records: Records) -> dict[str, Any] | None:
        """Called with each validation's records before they are scored, to set buffers such as thresholds.

        It is called once more after the final scoring of `val`. Buffers that it sets then are dropped, but
        it may return values for those of its settings that can be `auto`, and the run keeps those.
        """
        return None

    @abstractmethod
    def score(self, records: Records) -> dict[str, float]:
        """Metrics from the records of a whole part, gathered from all ranks."""

    def per_image(self, records: Records) -> dict[str, np.ndarray]:
        """For metrics that are means over the samples, the values that they are the means of.

        A record that is named as its metric is found without this.
        """
        return {}

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        """The tables and pictures of the run's page, in their order. Any CSV file goes into `folder`.

        `loader` is the first of the scored part's. An image is also saved, as NAME.png. If the records
        have a `loss` and nothing here is named `mistakes`, the page also shows the highest losses.
        """
        return {}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        """What predictions.csv says of each scored sample. By default, each record that is one value."""
        columns: Columns = {}
        for name, values in records.items():
            if getattr(values, "ndim", 0) == 1:
                columns[name] = values.tolist()
            elif isinstance(values, list) and all(isinstance(value, str | int | float) for value in values):
                columns[name] = values
        return columns

    def outputs_in(self, records: Records) -> tuple[Tensor, Tensor] | None:
        """The outputs and the targets of the final records' samples, as the run keeps them, if it does."""
        return None

    # Answering

    def compute_outputs(self, batch: Batch) -> Any:
        """What the model makes of each image, as numbers. Whatever has a place is in the original's pixels.

        It is also tried on blank images before the run starts, to refuse a model that does not fit.
        """
        return self.model(batch.images)

    def format_answers(self, outputs: Any, top_k: int) -> list[Answer]:
        """Word the outputs as the columns of `predict`. An `Annotation` is drawn on the original image."""
        raise NotImplementedError

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        """An answer for each image. The batch's targets mean nothing."""
        return self.format_answers(self.compute_outputs(batch), top_k)

    def embeddings_of(self, batch: Batch) -> Tensor:
        """[N, width] features, as they go into the head."""
        return pooled_head_input(answering_network(self), batch.images)

    def exported(self) -> tuple[nn.Module, str | Sequence[str]]:
        """A module from normalised images to a tensor, and that tensor's name, or to several of both."""
        raise UserError(
            f"A {type(self).__name__} run cannot be exported, as it is no function from one image tensor to "
            "one other. Use visionrig.load or visionrig predict."
        )

    def export_notes(self) -> dict[str, Any]:
        """Plain values that the user of an exported model needs, for the JSON file beside it."""
        return {}


@dataclass(eq=False, repr=False)
class BuiltInTask(Task):
    """Its settings are the fields of a dataclass, so a subclass inherits them with their types and ranges."""

    model: InitVar[nn.Module]

    def __post_init__(self, model: nn.Module) -> None:
        super().__init__(model)

    def join(self, members: Iterable[Self], scoring: bool) -> Self:
        """The members of most ensembles need no setting up. See `Combinable`."""
        return self


@runtime_checkable
class Combinable(Protocol):
    """A task whose runs can be the members of an ensemble."""

    def join(self, members: Iterable[Self], scoring: bool) -> Self:
        """Set the members up, and return the task that words their joint outputs, or scores them."""

    def average(self, outputs: Sequence[Any]) -> Any:
        """Of each member's `compute_outputs` for the same images."""

    def assess(self, outputs: Any, targets: Any) -> Records:
        """As `observe`, of outputs that are there already."""


def answering_network(task: Task) -> nn.Module:
    return task.get_submodule(task.traits.answered_by)


def monitored_score(task: Task, scores: Mapping[str, float]) -> float:
    if task.monitor not in scores:
        raise UserError(
            f"{type(task).__name__} monitors '{task.monitor}', but scores no such metric. "
            + suggest(task.monitor, scores)
        )
    return scores[task.monitor]


def watched_score(metric: str, scores: Mapping[str, float]) -> float:
    if metric not in scores:
        raise UserError(
            f"The schedule follows val/{metric}, which is not scored. Set schedule.monitor. "
            + suggest(metric, scores)
        )
    return scores[metric]


def select_samples(records: Records, samples: np.ndarray) -> Records:
    return {
        name: values[samples] if isinstance(values, Tensor) else [values[sample] for sample in samples]
        for name, values in records.items()
    }


def means(records: Records, *names: str) -> dict[str, float]:
    """numpy adds in the same order whatever the thread count."""
    return {name: float(records[name].double().numpy().mean()) for name in names}
