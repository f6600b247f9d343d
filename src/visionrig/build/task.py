"""The model and the task of a resolved config."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from visionrig.build.objectives import build_loss, build_metric, count_classes, needs_class_counts
from visionrig.build.preprocessing import Shape
from visionrig.build.score_only import head_ids, outputs_for
from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.errors import UserError
from visionrig.models.detector import count_classes_of
from visionrig.models.head import head_names, output_layer_names
from visionrig.models.outputs import PlainOutput
from visionrig.randomness import seeded_by
from visionrig.runs.checkpoints import load_best, load_file, load_weights
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.tasks import Task


def task_class(config: Config) -> type[Task]:
    kind = config.task.component.locate()
    if not isinstance(kind, type) or not issubclass(kind, Task):
        raise UserError(f"task._target_ must be a subclass of visionrig.tasks.Task, and {kind} is not.")
    if kind.predict is Task.predict and kind.format_answers is Task.format_answers:
        raise UserError(f"{kind.__name__} needs the method `predict`, or else `format_answers`.")
    return kind


def gather_facts(config: Config, feed: Feed) -> dict[str, Any]:
    """What the model, the task and the loss need to know of the data."""
    kind = task_class(config)
    kind.needs.check(feed, kind.__name__)
    if not feed.data.counts["train"]:  # A run that does not train has only the scored images to go by.
        feed = replace(feed, data=replace(feed.data, parts={"train": feed.data.scored_rows}))
    facts = kind.study(feed)
    if config.model.is_stock and (study_model := getattr(config.model.locate(), "study", None)):
        facts |= study_model(**config.model.arguments)
    return facts | {"class_counts": count_classes(feed, facts)} if needs_class_counts(config) else facts


def build_task(
    config: Config,
    classes: Sequence[str],
    shape: Shape,
    facts: dict[str, Any],
    *,
    fresh: bool,
    load_teacher: Callable[..., object] | None = None,
) -> Task:
    """A task that is not `fresh` will get its weights from a checkpoint, so it fetches none."""
    outputs = list(facts.get("classes", classes))
    with seeded_by(config.seed, "weights"):
        model = _build_model(config, outputs, shape, facts, fresh)
        _take_any_output(config, model, len(outputs))
        constructor = config.task.constructor(config.metrics)
        task = constructor.build(model=model, classes=outputs, facts=facts, load_teacher=load_teacher)
        if config.loss:
            task.chosen_loss = build_loss(config.loss, task, outputs, facts)
        task.chosen_metrics = {
            name: build_metric(name, entry, task, len(outputs)) for name, entry in config.metrics.items()
        }
    if fresh and config.init_from is not None:
        has_classes = config.model.takes("num_classes") or config.model.takes("class_names")
        _start_from(task, Path(config.init_from), outputs if has_classes else None)
    return task


def _take_any_output(config: Config, model: nn.Module, width: int) -> None:
    """A task of the user's gets what the model returns, as it may want all of that."""
    kind = task_class(config)
    is_dense = kind.needs.targets == "masks"
    wants_tensor = is_dense or kind.traits.has_plain_head
    if wants_tensor and kind.__module__.startswith("visionrig.") and not config.model.is_ours:
        model.register_forward_hook(PlainOutput(width, is_dense, kind.traits.compares_with == "classes"))


def build_backbone(config: Config, classes: Sequence[str], shape: Shape) -> nn.Module:
    """The model with its starting weights and without a task, for its features."""
    with seeded_by(config.seed, "weights"):
        model = _build_model(config, classes, shape, {}, fresh=True)
    if config.init_from is not None:
        _start_from(nn.ModuleDict({"model": model}), Path(config.init_from), None)
    return model


def _build_model(
    config: Config, classes: Sequence[str], shape: Shape, facts: dict[str, Any], fresh: bool
) -> nn.Module:
    ids = head_ids(config)
    target_kind = task_class(config).needs.targets
    build = partial(
        config.model.build,
        in_channels=shape[0],
        image_size=tuple(shape[1:]),
        class_names=list(classes),
        facts=facts,
        target_kind=target_kind,
        load_weights=fresh and config.init_from is None,
        size_varies=bool(config.trainer.progressive_sizes),
        **({"kept_outputs": outputs_for(classes, ids)} if ids else {}),
    )
    model = build(num_classes=len(classes))
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_ must build a torch.nn.Module, not a {type(model).__name__}.")
    if target_kind == "boxes" and not config.model.is_ours:
        if count_classes_of(model) == len(classes):  # As in torchvision, `num_classes` has the background.
            model = build(num_classes=len(classes) + 1)
        if (count := count_classes_of(model)) and count <= len(classes):
            raise UserError(
                f"The detector has {count} outputs, and needs {len(classes) + 1} with the background."
            )
    return model


def _start_from(task: nn.Module, earlier: Path, classes: Sequence[str] | None) -> None:
    """`earlier` is a run's folder, or one of its checkpoints. `classes` are the model's, if it has any."""
    folder = RunFolder.holding(earlier)
    stored = load_best(folder) if folder and earlier.is_dir() else load_file(earlier)
    own = task.state_dict()
    model = task.get_submodule("model")
    heads = tuple(f"model.{name}." for name in head_names(model))
    resized = [name for name in own if name in stored and stored[name].shape != own[name].shape]
    new = [name for name in resized if name.startswith(heads)]
    # A run of boxes lacks the head for masks or keypoints, and a run of those has one too many.
    if _object_head(stored) != _object_head(own):
        stored = {name: value for name, value in stored.items() if name not in _object_head(stored)}
        new += _object_head(own)
    if folder and classes is not None and folder.result().output_classes != list(classes):
        last_layers = tuple(f"model.{name}".rstrip(".") + "." for name in output_layer_names(model))
        new += [name for name in own if name.startswith(last_layers)]
    # The earlier task may be another. Only the model carries over, not what either task keeps beside it.
    carried = {name: value for name, value in stored.items() if name.startswith("model.")}
    fresh = {name: value for name, value in own.items() if name in new or not name.startswith("model.")}
    if carry_over := getattr(model, "carry_over", None):
        fresh |= {name: carry_over(stored[name], own[name]) for name in new if name in stored}
    load_weights(task, carried | fresh, earlier)
    log.info(f"model: starting from {earlier}{', with a new head for the new classes' if new else ''}")


def _object_head(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.shape for name, value in weights.items() if name.startswith("model.head.objects.")}
