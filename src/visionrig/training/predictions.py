"""What a finished run keeps of its answers: a table for people, all its outputs, and some features."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from visionrig.data.hashes import sample_hashes
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.models.familiarity import References
from visionrig.models.head import listening_to_head, pool_for_head
from visionrig.runs.folder import RunFolder
from visionrig.runs.outputs import Outputs, write_outputs, write_references
from visionrig.system.console import log
from visionrig.system.spreadsheet import write_csv
from visionrig.tasks.frozen_vit import FeatureCache
from visionrig.tasks.task import SAMPLE, Columns, Records, Task, answering_network
from visionrig.viz.samples import Samples

_REFERENCES = 400  # images


def keep_predictions(
    folder: RunFolder, task: Task, records: Mapping[str, Records], parts: Mapping[str, Sequence[Loader]]
) -> None:
    tables = {}
    kept = {}
    for part, loaders in parts.items():
        samples = Samples(loaders)
        paths = [data.name(row) for data, row in samples]
        tables[part] = paths, task.tabulate(records[part], samples)
        if found := task.outputs_in(records[part]):
            outputs, targets = found
            compact = outputs if task.traits.compares_with in ("numbers", "boxes") else outputs.half()
            hashes = np.concatenate([sample_hashes(loader.data, loader.rows) for loader in loaders])
            kept[part] = Outputs(np.array(paths), hashes, compact.numpy(), targets.numpy())
    write_predictions(folder.predictions, tables)
    if kept:
        write_outputs(folder, kept)


def write_predictions(file: Path, parts: Mapping[str, tuple[Sequence[str], Columns]]) -> None:
    """Each part has its samples' paths, and what `Task.tabulate` says of them."""
    tables: list[Columns] = []
    for part, (names, columns) in parts.items():
        paths = [names[number] for number in columns.pop(SAMPLE, range(len(names)))]
        ours: Columns = {"part": [part] * len(paths), "path": paths}
        theirs = {f"predicted_{name}" if name in ours else name: columns[name] for name in columns}
        tables.append(ours | theirs)
    header = list(dict.fromkeys(["part", "path", *(name for table in tables for name in table)]))
    lines: list[Sequence[object]] = [header]
    for table in tables:
        blank = [None] * len(table["path"])
        lines += zip(*(map(_round_cell, table.get(name, blank)) for name in header), strict=True)
    write_csv(file, lines)


def _round_cell(cell: object) -> object:
    """The models compute in float32, whose further digits mean nothing."""
    if not isinstance(cell, float):
        return cell
    return None if math.isnan(cell) else float(f"{cell:.7g}")


def keep_references(folder: RunFolder, task: Task, feed: Feed, cache: FeatureCache | None) -> None:
    """Validation images come first, because the model has not learnt those, as it has not learnt new ones."""
    feed = feed.throughout(rank=0, world=1)
    data = feed.data
    rows = feed.evaluation(data.rows("val")).some_rows(_REFERENCES)
    if not data.is_random:
        trained = feed.evaluation(np.unique(data.rows("train")))
        rows = np.append(rows, trained.some_rows(_REFERENCES - len(rows)))
    loader = feed.evaluation(rows)
    network = answering_network(task.eval())
    try:
        batches = (cache.for_training(loader) if cache else loader).batches()
        features = torch.cat([_listen(task, network, batch) for batch in batches])
        assert len(features) == len(rows)
    except Exception as error:  # A model of the user's that has no such head is no reason to lose its run.
        log.debug(f"The model's features cannot be kept: {error!r}")
        return
    families = rows if data.families is None else data.families[rows]
    if references := References.of(features, families):
        write_references(folder, references)


def _listen(task: Task, network: torch.nn.Module, batch: Batch) -> torch.Tensor:
    """What the head is given first while the task answers, as in `predict`."""
    with listening_to_head(network) as heard:
        if batch.images.ndim == 2:  # These are cached features, of which no other views can be made.
            network(batch.images)
        else:
            task.compute_outputs(batch)
    return pool_for_head(network, heard[0]).float().cpu()
