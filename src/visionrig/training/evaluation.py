"""Scoring a part: each sample once, in full precision, however many ranks share the work."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visionrig.data.loading.loader import Loader
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted, UserError
from visionrig.metrics.metric import MetricError, as_number
from visionrig.models.evaluating import evaluating
from visionrig.system.console import log, progress_bar
from visionrig.system.signals import Stop, never
from visionrig.tasks.task import OUTPUTS, SUMMARIES, TARGETS, Records, Task, select_samples


def observe(
    task: Task, loaders: Sequence[Loader], ranks: Ranks, *, final: bool, stop: Stop = never, shown: str = ""
) -> Records:
    """The task's records of all the loaders' samples, in their order, on the CPU.

    `shown` is the title of a progress bar, if there is to be one.
    """
    task.eval()
    bar = progress_bar(shown, sum(map(len, loaders)), shown=bool(shown) and ranks.is_main)
    with evaluating(), bar as advance:
        return join_records([_observe(task, loader, ranks, final, stop, advance) for loader in loaders])


def score(task: Task, records: Records) -> dict[str, float]:
    """The task's own scores, and then those of the chosen metrics. One without a finite value is left out."""
    scores = task.score(own_records(records))
    for name in task.chosen_metrics:
        if name in scores:
            raise MetricError(f"metrics.{name} has the name of one of the task's own metrics. Rename it.")
        value = chosen_score(task, records, name)
        if math.isfinite(value):
            scores[name] = value
        elif name == task.monitor and all(map(math.isfinite, scores.values())):
            raise UserError(f"metrics.{name} is {value} on these images, so it cannot be task.monitor.")
        else:
            log.warning(f"metrics.{name} is {value} on these images, so it is left out.")
    return scores


def chosen_score(task: Task, records: Records, name: str) -> float:
    metric = task.chosen_metrics[name]
    if SUMMARIES in records:
        summaries = [image[name] for image in records[SUMMARIES] if image]
    elif OUTPUTS in records:
        summaries = [metric.summarize(records[OUTPUTS], records[TARGETS])]
    else:
        raise MetricError(
            f"metrics.{name} cannot be computed: the records of {type(task).__name__}.observe must "
            "include self.for_metrics(outputs, targets)."
        )
    return as_number(metric.score(summaries), name)


def own_records(records: Records) -> Records:
    return {name: values for name, values in records.items() if name not in (OUTPUTS, TARGETS, SUMMARIES)}


def _observe(
    task: Task, loader: Loader, ranks: Ranks, final: bool, stop: Stop, advance: Callable[[int], None]
) -> Records:
    seen, rows = [], []
    with closing(loader.batches()) as batches:
        for batch in batches:
            if signal := ranks.all_reduce_max(stop())[0]:
                raise Interrupted(signal)
            for group in batch.unpadded() if len(batch) else ():
                seen.append(task.observe(group, final))
                rows += group.rows.tolist()
            advance(1)
    shares = [share for share in ranks.all_gather((join_records(seen) if seen else {}, rows)) if share[1]]
    place = np.empty(len(loader.data.labels), np.int64)
    place[loader.rows] = np.arange(len(loader.rows))
    order = np.argsort(place[np.concatenate([own_rows for _, own_rows in shares])])
    return select_samples(join_records([records for records, _ in shares]), order)


def join_records(batches: list[Records]) -> Records:
    def join(parts: list[Any]) -> Tensor | list:
        if isinstance(parts[0], Tensor):
            return torch.cat(parts).cpu()
        return [entry for part in parts for entry in part]

    return {name: join([records[name] for records in batches]) for name in batches[0]}
