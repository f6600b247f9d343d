"""Resolving a request: reading its data, and deciding every `auto`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from visionrig.build.auto import cores_for_each_rank, decide_trainer, decide_workers
from visionrig.build.callbacks import build_callbacks
from visionrig.build.conflicts import check_data_fits, check_task_fits, warn_of_idle_overrides
from visionrig.build.feeds import build_feed
from visionrig.build.limits import check_process_counts
from visionrig.build.loggers import build_loggers
from visionrig.build.metrics import settle_monitor
from visionrig.build.preprocessing import Preprocessing
from visionrig.build.task import build_task, check_resizing, study, try_model
from visionrig.build.teacher import build_teacher
from visionrig.build.trials import check_loss_is_used, check_metrics_are_scored, check_outputs_fit
from visionrig.build.untrained import check_untrained
from visionrig.build.validation import validate
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.console import log
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.workers import WorkerPool
from visionrig.distributed.ranks import Ranks
from visionrig.tasks.distillation import Distillation
from visionrig.tasks.task import Task


@dataclass(frozen=True)
class Setup:
    config: Config  # with nothing left to decide
    feed: Feed
    preprocessing: Mapping[str, Preprocessing]  # by set

    @cached_property
    def facts(self) -> dict[str, Any]:
        return study(self.config, self.feed)

    def task(self, *, fresh: bool) -> Task:
        """Whatever the task cannot do with this config is refused here, before the run starts."""
        config, feed = self.config, self.feed
        task = build_task(config, feed.data.classes, feed.shape, self.facts, fresh=fresh)
        try_model(task, config, [feed.shape, feed.eval_shape, *feed.view_shapes])
        check_resizing(task, config, feed)
        if not config.trainer.trains:
            check_untrained(config, feed.data.classes, self.facts)
        else:
            if isinstance(task, Distillation):
                task.learn_from(build_teacher(task, feed))
            task.stream(feed.throughout(world=config.trainer.devices))
        check_task_fits(task, config, feed, build_callbacks(config).values())
        settle_monitor(config, task)
        build_loggers(config)
        if fresh:
            check_loss_is_used(task, feed)
            check_outputs_fit(task, feed)
            check_metrics_are_scored(task, config, feed)
        return task

    def feed_for(self, ranks: Ranks, device: torch.device) -> Feed:
        return self.feed.throughout(
            rank=ranks.rank, world=ranks.world, device=device, pool=WorkerPool(), trains=True
        )


def resolve(request: Request, ranks: Ranks | None = None) -> Setup:
    """Resolving a resolved config changes nothing."""
    ranks = ranks or Ranks()
    for note in request.notes:
        log.info(note)
    validate(request.config)
    check_process_counts(request.config, spawns_ranks=ranks.world == 1)
    config, feed, preprocessing = build_feed(decide_trainer(request, ranks))
    config = decide_workers(config, feed, cores_for_each_rank(request, ranks))
    feed = feed.throughout(settings=config.loader)
    check_data_fits(config, feed)
    warn_of_idle_overrides(request.overridden, config, feed)
    return Setup(config.frozen(), feed, preprocessing)
