"""The model and the task of a resolved config."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from visionrig.build.loss import build_loss, needs_class_counts
from visionrig.build.metrics import build_metrics
from visionrig.build.preprocessing import Shape
from visionrig.build.untrained import head_ids, outputs_for
from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.errors import UserError, some
from visionrig.models.head import head_name, head_of
from visionrig.randomness import Draws, forked_rng, seed_globals
from visionrig.runs.checkpoints import Weights, load_best, load_file
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.tasks import Task
from visionrig.training.progressive import scaled


def task_class(config: Config) -> type[Task]:
    kind = config.task.component.locate()
    if not isinstance(kind, type) or not issubclass(kind, Task):
        raise UserError(f"task._target_ must be a subclass of visionrig.tasks.Task, and {kind} is not.")
    return kind


def study(config: Config, feed: Feed) -> dict[str, Any]:
    kind = task_class(config)
    kind.needs.check(feed, kind.__name__)
    if not feed.data.counts["train"]:  # A run that does not train has only the scored images to go by.
        scored = np.append(feed.data.rows("val"), feed.data.rows("test"))
        feed = replace(feed, data=replace(feed.data, parts={"train": scored}))
    facts = kind.study(feed)
    if needs_class_counts(config):
        return facts | {"class_counts": kind.class_counts(feed, facts.get("classes", feed.data.classes))}
    return facts


def build_task(
    config: Config, classes: Sequence[str], shape: Shape, facts: dict[str, Any], *, fresh: bool
) -> Task:
    """A task that is not `fresh` will get its weights from a checkpoint, so it fetches none."""
    outputs = list(facts.get("classes", classes))
    with forked_rng():
        seed_globals(Draws.of(config.seed, "weights").keys[0])
        model = _model(config, outputs, shape, facts, fresh)
        task = config.task.constructor(config.metrics).build(model=model, classes=outputs, facts=facts)
        if config.loss.component:
            task.chosen_loss = build_loss(config.loss.component, task, outputs, facts)
        task.chosen_metrics = build_metrics(config, task, len(outputs))
    if fresh and config.init_from is not None:
        _start_from(task, Path(config.init_from), outputs if config.model.takes("num_classes") else None)
    return task


def build_backbone(config: Config, classes: Sequence[str], shape: Shape) -> nn.Module:
    """The model with its starting weights and without a task, for its features."""
    with forked_rng():
        seed_globals(Draws.of(config.seed, "weights").keys[0])
        model = _model(config, classes, shape, {}, fresh=True)
    if config.init_from is not None:
        _start_from(nn.ModuleDict({"model": model}), Path(config.init_from), None)
    return model


def _model(
    config: Config, classes: Sequence[str], shape: Shape, facts: dict[str, Any], fresh: bool
) -> nn.Module:
    ids = head_ids(config)
    model = config.model.build(
        in_channels=shape[0],
        image_size=tuple(shape[1:]),
        num_classes=len(classes),
        facts=facts,
        load_weights=fresh and config.init_from is None,
        size_varies=bool(config.trainer.progressive_sizes),
        **({"kept_outputs": outputs_for(classes, ids)} if ids else {}),
    )
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_ must build a torch.nn.Module, not a {type(model).__name__}.")
    return model


def check_resizing(task: Task, config: Config, feed: Feed) -> None:
    if not (sizes := config.trainer.progressive_sizes):
        return
    if feed.data.kind.spatial or not task.can_resize:
        raise UserError(f"{type(task).__name__} cannot use trainer.progressive_sizes.")
    channels, *sides = feed.shape
    if max(sizes) > min(sides):
        raise UserError(
            f"trainer.progressive_sizes has {max(sizes):g}, which is more than image_size, {min(sides)}."
        )
    try:
        try_model(task, config, [(channels, *scaled(sides, size)) for size in sizes])
    except UserError as error:
        raise UserError(f"trainer.progressive_sizes needs a model that takes any size. {error}") from None


def try_model(task: Task, config: Config, shapes: Sequence[Shape]) -> None:
    """Refuse a model that cannot take these shapes. Other faults of a user's own are left to the run."""
    for shape in dict.fromkeys(shapes):
        try:
            with torch.no_grad(), forked_rng():
                seed_globals(Draws.of(config.seed, "trial").keys[0])  # a lazy layer makes its weights now
                task.eval().trial(torch.zeros(1, *shape))
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            stock = config.model.is_stock and isinstance(error, RuntimeError | AssertionError | ValueError)
            if stock or re.search("channels, but got|shapes cannot be multiplied", str(error)):
                hint = (
                    ""
                    if stock
                    else "\nLet it take in_channels and image_size, or set channels= and image_size=."
                )
                raise UserError(
                    f"The model cannot take images of {' × '.join(map(str, shape))}: {error}{hint}"
                ) from None


def load_weights(task: nn.Module, weights: Weights, source: object, advice: str = "") -> None:
    own = task.state_dict()
    if unlike := [
        name
        for name in {**own, **weights}
        if name not in own or name not in weights or own[name].shape != weights[name].shape
    ]:
        fault = f"The weights in {source} are those of another model: {some(unlike, 3)} do not fit."
        raise UserError(f"{fault} {advice}".strip())
    task.load_state_dict(weights)


def _start_from(task: nn.Module, earlier: Path, classes: Sequence[str] | None) -> None:
    """`earlier` is a run's folder, or one of its checkpoints. `classes` are the model's, if it has any."""
    own, folder = task.state_dict(), RunFolder.holding(earlier)
    stored = load_best(folder) if folder and earlier.is_dir() else load_file(earlier)
    head = f"model.{head_name(model := task.get_submodule('model'))}."
    new = [
        name
        for name in own
        if name.startswith(head) and name in stored and stored[name].shape != own[name].shape
    ]
    if folder and classes is not None and folder.result().output_classes != list(classes):
        last = f"{head}{head_name(head_of(model))}".rstrip(".")
        new += [name for name in own if name.startswith(f"{last}.")]
    # The earlier task may be another. Only the model carries over, not what either task keeps beside it.
    carried = {name: value for name, value in stored.items() if name.startswith("model.")}
    fresh = {name: value for name, value in own.items() if name in new or not name.startswith("model.")}
    load_weights(task, carried | fresh, earlier)
    log.info(f"model: starting from {earlier}{', with a new head for the new classes' if new else ''}")
