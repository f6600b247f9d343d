"""The loss and the metrics that the config has chosen for a task, and the metric that it monitors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from visionrig.checks.settings import SUPPLIED
from visionrig.config.checking import parameters
from visionrig.config.component import Component
from visionrig.config.groups import MetricConfig
from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.data.targets.label_sets import UNKNOWN
from visionrig.data.targets.masks import MASKS
from visionrig.errors import UserError
from visionrig.losses.chosen import ChosenLoss
from visionrig.losses.classification import ClassLoss
from visionrig.metrics.classification import ClassMetric
from visionrig.metrics.metric import Metric, as_metric
from visionrig.metrics.multilabel import ForEachLabel
from visionrig.pictures import count_bytes
from visionrig.runs.scores import HIGHER_IS_BETTER
from visionrig.tasks import Task

_ON_NUMBERS = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)


def needs_class_counts(config: Config) -> bool:
    """Counting the pixels of masks takes a while, so our own losses get the counts only if they use them."""
    loss = config.loss
    if loss is None or not loss.takes("class_counts") or "class_counts" in loss.arguments:
        return False
    return not loss.is_stock or loss.arguments.get("weight") == "balanced"


def count_classes(feed: Feed, facts: dict[str, Any]) -> list[int]:
    """The training samples of each of the model's classes. For masks, a sample is a pixel.

    If the model learns the classes of several sets, `facts["sets"]` says what it calls those of each.
    """
    counts: dict[str, int] = {}
    for source, names in facts.get("sets", {"": feed.data.classes}).items():
        data = feed.sets.get(source, feed).data
        rows = data.rows("train")
        if data.kind == MASKS:
            masks = (data.targets[row].mask for row in rows.tolist())
            found = np.asarray(sum(map(count_bytes, masks)))
        else:
            found = np.bincount(data.kind.classes_in(data, rows))
        counts.update(zip(names, found.tolist(), strict=False))
    return [counts.get(name, 0) for name in facts.get("classes", feed.data.classes)]


def build_loss(component: Component, task: Task, classes: Sequence[str], facts: dict[str, Any]) -> ChosenLoss:
    compares_with = task.traits.compares_with
    if compares_with == "boxes":
        raise UserError(
            f"{type(task).__name__} takes no loss: a detector computes its own from matched boxes."
        )
    context: dict[str, Any] = {"num_classes": len(classes), "classes": classes}
    if component.is_stock:
        context["multilabel"] = compares_with == "label sets"
    if "class_counts" in facts:
        context["class_counts"] = torch.tensor(facts["class_counts"], dtype=torch.float32)
    smoothing = getattr(task, "label_smoothing", 0.0)
    if smoothing and component.takes("label_smoothing") and "label_smoothing" not in component.arguments:
        context["label_smoothing"] = smoothing
    criterion = component.as_comparison(SUPPLIED["loss"]).build(**context)
    _check_loss(criterion, component.target, task)
    return ChosenLoss(criterion, 0.0 if "label_smoothing" in context else smoothing)


def _check_loss(criterion: Any, target: str, task: Task) -> None:
    if not callable(criterion) or isinstance(getattr(criterion, "func", None), type):
        raise UserError(
            "loss._target_ must be a function of outputs and targets, or a class whose instances are. "
            "Only a function takes _partial_."
        )
    if any(isinstance(value, nn.Parameter) for value in getattr(criterion, "__dict__", {}).values()):
        raise UserError(f"{target} has a parameter, which is trained only if it is a torch.nn.Module.")
    if isinstance(criterion, ClassLoss | nn.CrossEntropyLoss):
        takes = ["label sets"] if getattr(criterion, "multilabel", False) else ["classes", "identities"]
    elif isinstance(criterion, _ON_NUMBERS):
        takes = ["numbers"]
    else:
        return
    if task.traits.compares_with not in (*takes, None):
        raise UserError(
            f"{target} compares outputs with {takes[0]}, and the targets of {type(task).__name__} are "
            f"{task.traits.compares_with}. See: visionrig list loss"
        )


def build_metric(name: str, entry: MetricConfig, task: Task, classes: int) -> Metric:
    compares_with = task.traits.compares_with
    target = entry.component.locate()
    context: dict[str, object] = {"num_classes": classes}
    if entry.component.target.startswith("torchmetrics."):
        context["task"] = "multiclass"
        if compares_with == "label sets":
            context = {"task": "multilabel", "num_labels": classes, "ignore_index": UNKNOWN}
        # Its classes take any keyword, only to refuse those that they do not name.
        context = {key: value for key, value in context.items() if key in parameters(target)}
    metric = as_metric(entry.component.as_comparison(SUPPLIED["metrics"]).build(**context), name)
    directions = (getattr(source, "higher_is_better", None) for source in (entry, metric, target))
    metric.higher_is_better = next((said for said in directions if isinstance(said, bool)), None)
    if not isinstance(metric, ClassMetric) or compares_with in ("classes", None):
        return metric
    if compares_with == "label sets":
        return ForEachLabel(metric)
    raise UserError(f"metrics.{name} scores guesses of classes, and {type(task).__name__} makes none.")


def settle_monitor(config: Config, task: Task) -> None:
    """A direction comes from the metric, from the task, or from our table of the tasks' own metrics."""
    wanted = config.task.monitor
    is_argument = "monitor" in config.task.constructor(config.metrics).arguments
    if wanted not in (None, getattr(task, "monitor", None)) and not is_argument:
        task.monitor = str(wanted)
        task.higher_is_better = None
    if not isinstance(getattr(task, "monitor", None), str):
        raise UserError(
            f"{type(task).__name__} needs a `monitor`: the name of one of the metrics that it scores."
        )
    if task.monitor in task.chosen_metrics:
        task.higher_is_better = task.chosen_metrics[task.monitor].higher_is_better
        if task.higher_is_better is None:
            raise UserError(
                f"To monitor {task.monitor}, say which way is better: add "
                f"+metrics.{task.monitor}.higher_is_better=true, or false."
            )
    elif task.higher_is_better is None:
        task.higher_is_better = HIGHER_IS_BETTER.get(task.monitor)


def require_direction(task: Task, *, is_new: bool) -> None:
    """A stored run that has none goes on maximising its monitor."""
    if task.higher_is_better is not None:
        return
    if is_new:
        raise UserError(
            f"{type(task).__name__} does not say whether a higher val/{task.monitor} is better. Make "
            "that its `monitor`, and set its `higher_is_better` to True or False."
        )
    task.higher_is_better = True
