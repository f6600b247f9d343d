"""The model and the task of a resolved config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from visionrig.config import targets
from visionrig.config.tree import Config
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.errors import UserError, some
from visionrig.models.head import head_name
from visionrig.randomness import Draws, borrowed_globals, seed_globals
from visionrig.runs.checkpoints import Weights, load_best, load_file
from visionrig.runs.folder import RunFolder
from visionrig.tasks import Task

Shape = Sequence[int]  # (C, H, W)


def task_class(config: Config) -> type[Task]:
    kind = targets.locate(config["task"], "task")
    if not isinstance(kind, type) or not issubclass(kind, Task):
        raise UserError(f"task._target_ must be a subclass of visionrig.tasks.Task, and {kind} is not.")
    return kind


def study(config: Config, feed: Feed) -> dict[str, Any]:
    kind = task_class(config)
    kind.needs.check(feed, kind.__name__)
    return kind.study(feed)


def build_task(
    config: Config, classes: Sequence[str], shape: Shape, facts: dict[str, Any], *, fresh: bool
) -> Task:
    """A task that is not `fresh` will get its weights from a checkpoint, so it fetches none."""
    earlier = config["init_from"] if fresh else None
    outputs = list(facts.get("classes", classes))
    with borrowed_globals():
        seed_globals(Draws.of(config["seed"], "weights").keys[0])
        model = targets.build(
            config["model"],
            "model",
            in_channels=shape[0],
            image_size=tuple(shape[1:]),
            num_classes=len(outputs),
            facts=facts,
            load_weights=fresh and earlier is None,
        )
        if not isinstance(model, nn.Module):
            raise UserError(f"model._target_ must build a torch.nn.Module, not a {type(model).__name__}.")
        task = targets.build(config["task"], "task", model=model, classes=outputs, facts=facts)
    if earlier is not None:
        _start_from(task, Path(earlier), outputs)
    return task


def try_model(task: Task, config: Config, shapes: Sequence[Shape]) -> None:
    """Refuse a stock model that cannot take images of these shapes."""
    if targets.is_stock(config["model"]):
        for shape in dict.fromkeys(map(tuple, shapes)):
            try:
                with torch.no_grad():
                    task.eval().trial(torch.zeros(1, *shape))
            except (RuntimeError, AssertionError, ValueError) as error:
                size = " × ".join(map(str, shape))
                raise UserError(f"The model cannot take images of {size}: {error}") from None


def placed(task: Task, device: torch.device, channels_last: bool) -> Task:
    task.to(device)
    if channels_last:
        for parameter in task.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
    else:
        task.model.register_forward_pre_hook(_contiguous_images)
    return task


def _contiguous_images(model: nn.Module, inputs: tuple) -> tuple:
    return inputs[0].clone(memory_format=torch.contiguous_format), *inputs[1:]


def load_weights(task: Task, weights: Weights, source: object) -> None:
    own = task.state_dict()
    if unlike := [
        name
        for name in {**own, **weights}
        if name not in own or name not in weights or own[name].shape != weights[name].shape
    ]:
        raise UserError(f"The weights in {source} are those of another model: {some(unlike, 3)} do not fit.")
    task.load_state_dict(weights)


def _start_from(task: Task, earlier: Path, classes: Sequence[str]) -> None:
    """`earlier` is a run's folder, or one of its checkpoints."""
    head = {
        name: value
        for name, value in task.state_dict().items()
        if name.startswith(f"model.{head_name(task.model)}.")
    }
    if earlier.is_file():
        weights = load_file(earlier)
        new_head = any(name in weights and weights[name].shape != value.shape for name, value in head.items())
    else:
        folder = RunFolder.open(earlier)
        weights, new_head = load_best(folder), folder.output_classes() != list(classes)
    # The earlier task may be another. Only the model carries over, not what either task keeps beside it.
    beside = {name: value for name, value in task.state_dict().items() if not name.startswith("model.")}
    model = {name: value for name, value in weights.items() if name.startswith("model.")}
    load_weights(task, beside | model | (head if new_head else {}), earlier)
    log.info(f"model: starting from {earlier}" + ", with a new head for the new classes" * new_head)
