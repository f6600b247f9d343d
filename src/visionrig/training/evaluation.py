"""Scoring a part: each sample once, in full precision, however many ranks share the work."""

from contextlib import closing

import numpy as np
import torch

from visionrig.data.loader import Loader
from visionrig.errors import Interrupted
from visionrig.tasks.task import Records, Task
from visionrig.training.ranks import Ranks
from visionrig.training.signals import Stop, never


def observe(task: Task, loader: Loader, ranks: Ranks, *, final: bool, stop: Stop = never) -> Records:
    """The task's records of all the loader's samples, in its order, on the CPU."""
    seen, rows = [], []
    task.eval()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), closing(loader.batches()) as batches:
        for batch in batches:
            if number := ranks.highest(stop())[0]:
                raise Interrupted(number)
            if len(batch):
                seen.append(task.observe(batch, final))
                rows.append(batch.rows)
    own = [{name: values.cpu() for name, values in _joined(seen).items()}] if seen else []
    shares = ranks.gather((own, rows))
    place = np.empty(len(loader.data.labels), np.int64)
    place[loader.rows] = np.arange(len(loader.rows))
    order = np.argsort(place[np.concatenate([each for _, rows in shares for each in rows])])
    return {
        name: values[order] for name, values in _joined([each for own, _ in shares for each in own]).items()
    }


def _joined(records: list[Records]) -> Records:
    return {name: torch.cat([each[name] for each in records]) for name in records[0]}
