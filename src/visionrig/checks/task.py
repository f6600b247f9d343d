"""Trying the untrained task, to refuse what it cannot do before the run starts."""

import copy
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visionrig.augment.placement import Placement
from visionrig.callbacks import Callback, Unfreeze
from visionrig.checks.data import MIRRORED
from visionrig.config.schema import Config
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.masks import MASKS
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.losses.chosen import LossError
from visionrig.metrics.metric import MetricError
from visionrig.randomness import forked_rng, seeded_by
from visionrig.runs.folder import RunFolder
from visionrig.system.console import console_log, log
from visionrig.tasks import Task
from visionrig.tasks.task import monitored_score, watched_score
from visionrig.training.devices import move_to_device
from visionrig.training.evaluation import observe, score
from visionrig.training.progressive import scale_sides

_TRIAL_IMAGES = 8
_MOST_KEPT = 1 << 29  # outputs of one part, which take 2 GB


def check_model_fits(task: Task, config: Config, feed: Feed) -> None:
    for shape in dict.fromkeys([feed.shape, feed.eval_shape, *feed.view_shapes]):
        _try_model(task, config, feed, shape)
    sizes = config.trainer.progressive_sizes
    if not sizes:
        return
    if feed.data.kind.spatial or not task.can_resize:
        raise UserError(f"{type(task).__name__} cannot use trainer.progressive_sizes.")
    channels, *sides = feed.shape
    if max(sizes) > min(sides):
        raise UserError(
            f"trainer.progressive_sizes has {max(sizes):g}, which is more than image_size, {min(sides)}."
        )
    try:
        for size in sizes:
            _try_model(task, config, feed, (channels, *scale_sides(sides, size)))
    except UserError as error:
        raise UserError(f"trainer.progressive_sizes needs a model that takes any size. {error}") from None


def _try_model(task: Task, config: Config, feed: Feed, shape: tuple[int, int, int]) -> None:
    """Refuse a model that cannot take this shape. Other faults of a user's own are left to the run."""
    try:
        with torch.no_grad(), seeded_by(config.seed, "trial"):  # A lazy layer makes its weights now.
            task.eval().compute_outputs(_blank_batch(feed, shape))
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        message = f"The model cannot take images of {' × '.join(map(str, shape))}: {error}"
        if config.model.is_stock and isinstance(error, RuntimeError | AssertionError | ValueError):
            raise UserError(message) from None
        if re.search("channels, but got|shapes cannot be multiplied", str(error)):
            advice = "Let it take in_channels and image_size, or set channels= and image_size=."
            raise UserError(f"{message}\n{advice}") from None


def takes_channels_last(task: Task, config: Config, shape: tuple[int, int, int]) -> bool:
    """A script's model often flattens its maps with `view`, which fails if their channels come last."""
    if not config.trainer.channels_last or config.model.is_stock:
        return config.trainer.channels_last
    try:
        with torch.no_grad(), forked_rng():
            trial = move_to_device(copy.deepcopy(task.model), torch.device("cpu"), channels_last=True)
            trial.eval()(torch.zeros(2, *shape).contiguous(memory_format=torch.channels_last))
    except Exception as error:  # Any other fault is left to the run.
        return "view size is not compatible" not in str(error)
    return True


def _blank_batch(feed: Feed, shape: tuple[int, int, int]) -> Batch:
    rows = np.zeros(1, np.int64)
    size = shape[1:]
    extras = feed.data.extras_of(rows)
    whole = Placement(size, size, np.array([0, 0, *size[::-1]], float))
    normalize = feed.eval_pipeline.normalize
    return Batch(torch.zeros(1, *shape), None, rows, 1, normalize, extras, placements=[whole])


def check_settings_fit(task: Task, config: Config, feed: Feed, callbacks: Collection[Callback]) -> None:
    name = type(task).__name__
    if task.traits.learns_from_features and any(isinstance(callback, Unfreeze) for callback in callbacks):
        raise UserError(f"callbacks=unfreeze cannot train the backbone of {name}. Use task=classification.")
    if config.trainer.patience and task.keeps_last:
        raise UserError(f"trainer.patience has no effect: {name} keeps its last weights.")
    if config.trainer.ema and not task.can_average:
        raise UserError(f"trainer.ema would blur the earlier weights that {name} keeps.")
    mirror_safe = all(own.data.mirror_safe for own in (feed, *feed.sets.values()))
    if "flip" in str(getattr(task, "tta", "")) and not mirror_safe:
        log.warning(MIRRORED.format("task.tta"))


def check_head_is_trained(task: Task, init_from: str, classes: Sequence[str], facts: dict[str, Any]) -> None:
    """For a run that only scores. A head that was never trained gives scores that look like results."""
    folder = RunFolder.holding(Path(init_from))
    if folder is None:
        return
    if task.traits.answered_by != "model":
        raise UserError(
            f"Only training fills the {task.traits.answered_by} of this task. Use task=classification."
        )
    result = folder.result()
    if (result.classes, result.facts) != (list(classes), facts):
        raise UserError(
            "The run in init_from has other classes or units than this data, so its head would not fit "
            f"without training. Score it with: visionrig eval {folder.path} data=PATH"
        )


def check_loss_is_used(task: Task, feed: Feed) -> None:
    if task.chosen_loss is None:
        return
    calls: list[object] = []
    with _leaving_faults_to_the_run(LossError):
        trial = copy.deepcopy(task).train()
        assert trial.chosen_loss
        trial.chosen_loss.register_forward_hook(lambda *_: calls.append(None))
        size = min(feed.settings.batch_size, _TRIAL_IMAGES)
        small = feed.throughout(settings=replace(feed.settings, batch_size=size, workers=0))
        with closing(trial.stream(small).batches(0, 1)) as batches:
            trial(next(batches), 0.0)
        if not calls:
            raise LossError(
                f"The loss would have no effect: the forward method of {type(task).__name__} does not call "
                "self.chosen_loss(outputs, targets)."
            )


def check_metrics_are_scored(task: Task, config: Config, feed: Feed) -> None:
    # The monitor of one of our own tasks has been checked against the type of its argument.
    is_typed = config.task.monitor is None or "monitor" in config.task.constructor(config.metrics).arguments
    is_ours = type(task).__module__.startswith("visionrig.")
    if not task.chosen_metrics and is_typed and (is_ours or task.keeps_last):
        return
    scores = None
    with _leaving_faults_to_the_run(MetricError):
        trial = copy.deepcopy(task)
        loaders = trial.evaluation(feed, "val")
        if not loaders and task.chosen_metrics:
            loaders = trial.evaluation(feed, "test")
        if loaders:
            scores = _score_for(task.monitor, trial, loaders)
    if scores is not None:
        monitored_score(task, scores)


def check_watched_metric(task: Task, metric: str, feed: Feed) -> None:
    loaders = task.evaluation(feed, "val")
    if not loaders:
        raise UserError("ReduceLROnPlateau needs validation images, and the split leaves none.")
    scores = None
    if metric not in (task.monitor, *task.chosen_metrics):
        with _leaving_faults_to_the_run(MetricError):
            scores = _score_for(metric, copy.deepcopy(task), loaders)
    if scores is not None:
        watched_score(metric, scores)


def _score_for(metric: str, trial: Task, loaders: Sequence[Loader]) -> dict[str, float] | None:
    """None if a few images show that the task has this metric. Otherwise, the scores of the whole part.

    A metric may exist only if some class is among the images, so a few cannot show that it is missing.
    """
    few = [loader.only(loader.some_rows(_TRIAL_IMAGES)) for loader in loaders]
    if metric in (*score(trial, observe(trial, few, Ranks(), final=False)), *trial.chosen_metrics):
        return None
    return score(trial, observe(trial, loaders, Ranks(), final=False))


def check_outputs_fit(task: Task, feed: Feed) -> None:
    """A function gets the outputs of a whole part at once, and with masks those can be very many."""
    names = [name for name, metric in task.chosen_metrics.items() if metric.keeps_outputs]
    if not names or feed.data.kind != MASKS:
        return
    pixels = max(int(feed.data.images.sizes[feed.data.rows(part)].prod(1).sum()) for part in ("val", "test"))
    logits = pixels * len(feed.data.classes)
    if logits > _MOST_KEPT:
        raise UserError(
            f"metrics.{names[0]} needs all {logits:,} logits of a part at once, and the limit is "
            f"{_MOST_KEPT:,}. Use a torchmetrics class, which takes them image by image."
        )


@contextmanager
def _leaving_faults_to_the_run(refusal: type[UserError]) -> Iterator[None]:
    """The task may need more images than these, or training. If it is broken, the run gives the traceback."""
    try:
        with forked_rng(), console_log(muted=True):
            yield
    except refusal:
        raise
    except (Exception, SystemExit):
        log.debug("A trial of the task failed, so its check is skipped.", exc_info=True)
