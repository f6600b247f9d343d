"""Resolving a request: reading its data, and deciding every `auto`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from visionrig.build.auto import cores_for_each_rank, decide_epochs, decide_trainer, decide_workers
from visionrig.build.feeds import build_feed
from visionrig.build.task import gather_facts
from visionrig.checks.data import check_data_fits, refuse_doubtful_classes, warn_of_idle_overrides
from visionrig.checks.settings import check_process_counts, validate
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.workers import WorkerPool
from visionrig.distributed.ranks import Ranks
from visionrig.system.console import log


@dataclass(frozen=True)
class Setup:
    config: Config  # with nothing left to decide
    feed: Feed
    input: dict[str, Any]  # the shapes of each set's images, as result.json keeps them
    is_stored: bool = False  # whether it repeats a stored run, and not a command

    @cached_property
    def facts(self) -> dict[str, Any]:
        return gather_facts(self.config, self.feed)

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
    config, feed, shapes = build_feed(decide_trainer(request, ranks))
    config = decide_epochs(config, feed.as_learnt.data, request.overridden)
    config = decide_workers(config, feed, cores_for_each_rank(request, ranks))
    feed = feed.throughout(settings=config.loader, count_epochs=config.trainer.count_epochs)
    refuse_doubtful_classes(request, feed.data)
    check_data_fits(config, feed)
    warn_of_idle_overrides(request.overridden, config, feed)
    return Setup(config.frozen(), feed, shapes, is_stored=bool(request.origin))
