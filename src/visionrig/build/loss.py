"""Giving a task the loss that the config has chosen."""

from typing import Any

import torch
from torch import nn

from visionrig.checks.settings import SUPPLIED
from visionrig.config.component import Component
from visionrig.config.schema import Config
from visionrig.errors import UserError
from visionrig.losses.chosen import ChosenLoss
from visionrig.losses.classification import ClassLoss
from visionrig.tasks import Segmentation, Task

_ON_NUMBERS = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)


def needs_class_counts(config: Config) -> bool:
    """Counting the pixels of masks takes a while, so our own losses get the counts only if they use them."""
    loss = config.loss.component
    if loss is None or not loss.takes("class_counts") or "class_counts" in loss.arguments:
        return False
    return not loss.is_stock or loss.arguments.get("weight") == "balanced"


def build_loss(component: Component, task: Task, classes: list[str], facts: dict[str, Any]) -> ChosenLoss:
    name = type(task).__name__
    if task.compares_with == "boxes":
        raise UserError(f"{name} takes no loss: a detector matches its boxes and computes its losses itself.")
    if isinstance(task, Segmentation) and (task.cross_entropy, task.dice) != (1, 1):
        raise UserError(
            "task.cross_entropy and task.dice weigh the task's own loss, so they have no effect on another. "
            "loss=dice_ce has the same two weights."
        )
    smoothing = getattr(task, "label_smoothing", 0.0)
    context = {"num_classes": len(classes), "classes": classes}
    if component.is_stock:
        context["multilabel"] = task.compares_with == "label sets"
    if "class_counts" in facts:
        context["class_counts"] = torch.tensor(facts["class_counts"], dtype=torch.float32)
    if smoothing and component.takes("label_smoothing") and "label_smoothing" not in component.arguments:
        context["label_smoothing"], smoothing = smoothing, 0.0
    function = component.as_comparison(SUPPLIED["loss"]).build(**context)
    if not callable(function) or isinstance(getattr(function, "func", None), type):
        raise UserError(
            "loss._target_ must be a function of outputs and targets, or a class whose instances are. "
            "Only a function takes _partial_."
        )
    if any(isinstance(each, nn.Parameter) for each in getattr(function, "__dict__", {}).values()):
        raise UserError(
            f"{component.target} has a parameter, which is trained only if it is a torch.nn.Module."
        )
    takes = "numbers" if isinstance(function, _ON_NUMBERS) else None
    if isinstance(function, ClassLoss | nn.CrossEntropyLoss):
        takes = "label sets" if getattr(function, "multilabel", False) else "classes"
    if takes and task.compares_with not in (takes, None):
        raise UserError(
            f"{component.target} compares outputs with {takes}, and the targets of {name} are "
            f"{task.compares_with}. See: visionrig list loss"
        )
    return ChosenLoss(function, smoothing)
