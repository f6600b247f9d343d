"""Trying a copy of the untrained task on a few images, to refuse early what it cannot do."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.targets.masks import MASKS
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.losses.chosen import LossError
from visionrig.metrics.metric import MetricError
from visionrig.randomness import forked_rng
from visionrig.system.console import console_log
from visionrig.tasks.task import Task, monitored
from visionrig.training.evaluation import observe, score

_TRIAL_IMAGES = 8
_MOST_KEPT = 1 << 29  # outputs of one part, which take 2 GB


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
    typed = config.task.monitor is None or "monitor" in config.task.constructor(config.metrics).arguments
    if (
        not task.chosen_metrics
        and typed
        and (task.keeps_last or type(task).__module__.startswith("visionrig."))
    ):
        return
    scores = None
    with _leaving_faults_to_the_run(MetricError):
        trial = copy.deepcopy(task)
        loaders = trial.evaluation(feed, "val")
        if loaders or (task.chosen_metrics and (loaders := trial.evaluation(feed, "test"))):
            few = _scores(trial, [each.only(each.some_rows(_TRIAL_IMAGES)) for each in loaders])
            # A metric may exist only if some class is among the images, so only the whole part can tell.
            if task.monitor not in (*few, *task.chosen_metrics):
                scores = _scores(trial, loaders)
    if scores is not None:
        monitored(task, scores)


def check_outputs_fit(task: Task, feed: Feed) -> None:
    """A function gets the outputs of a whole part at once, and with masks those can be very many."""
    names = [name for name, each in task.chosen_metrics.items() if each.keeps_outputs]
    if names and feed.data.kind == MASKS:
        pixels = max(
            int(feed.data.images.sizes[feed.data.rows(part)].prod(1).sum()) for part in ("val", "test")
        )
        if (values := pixels * len(feed.data.classes)) > _MOST_KEPT:
            raise UserError(
                f"metrics.{names[0]} needs all {values:,} logits of a part at once, and the limit is "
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
        pass


def _scores(task: Task, loaders: Sequence[Loader]) -> dict[str, float]:
    return score(task, observe(task, loaders, Ranks(), final=False))
