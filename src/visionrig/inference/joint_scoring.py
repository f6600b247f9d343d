"""Scoring an ensemble. An image is answered by the members that have it in the part that is being scored.

No member therefore answers for an image that it has learnt, and folds give one score, out of fold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visionrig.data.hashes import sample_hashes
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.errors import UserError
from visionrig.inference.ensemble import Member, join
from visionrig.inference.scoring import NOTHING_TO_SCORE, prepare_scoring, settings_of
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.detections import as_boxes
from visionrig.models.evaluating import evaluating
from visionrig.reports.runs import PARTS
from visionrig.runs.outputs import Outputs, read_outputs
from visionrig.system.console import log, progress_bar
from visionrig.tasks.task import Records
from visionrig.training.evaluation import join_records, own_records, score
from visionrig.training.predictions import write_predictions
from visionrig.viz.samples import Samples

JOINT = "joint outputs"


@dataclass(frozen=True)
class Source:
    """What one member says of the images of one part."""

    paths: Sequence[str]
    hashes: np.ndarray
    take: Callable[[np.ndarray], tuple[Any, Any]]  # the outputs and the targets of some of them
    at_once: int

    @classmethod
    def kept(cls, stored: Outputs, device: torch.device) -> "Source":
        def take(numbers: np.ndarray) -> tuple[Any, Any]:
            outputs, targets = (torch.from_numpy(own[numbers]) for own in (stored.outputs, stored.targets))
            return outputs.float().to(device), targets.to(device)

        return cls(stored.paths.tolist(), stored.hashes, take, 1024)

    @classmethod
    def kept_boxes(cls, stored: Outputs, loader: Loader) -> "Source":
        """The loader has the same images in the same order, or else it would have been refused."""
        starts = np.searchsorted(stored.outputs[:, -1], np.arange(len(stored.paths) + 1))
        tables = torch.from_numpy(stored.outputs).tensor_split(starts[1:-1].tolist())

        def take(numbers: np.ndarray) -> tuple[Any, Any]:
            targets = [loader.data.targets[row] for row in loader.rows[numbers]]
            return [as_boxes(tables[number]) for number in numbers], targets

        return cls(stored.paths.tolist(), stored.hashes, take, 64)

    @classmethod
    def computed(cls, member: Member, loader: Loader) -> "Source":
        def take(numbers: np.ndarray) -> tuple[Any, Any]:
            with member.run.importer.active():
                (batch,) = loader.only(loader.rows[numbers]).batches()
            return member.compute_outputs(batch), batch.targets

        paths = list(map(loader.data.name, loader.rows.tolist()))
        at_once = 1 if loader.data.kind.spatial else member.config.loader.eval_batch_size
        return cls(paths, sample_hashes(loader.data, loader.rows), take, at_once)


def evaluate_jointly(
    runs: Sequence[StoredRun],
    overrides: Sequence[str],
    table: Path | None = None,
    parts: Sequence[str] = PARTS,
) -> dict[str, float]:
    """`table` gets a line for each image, with all of its probabilities."""
    prepared = [prepare_scoring(run, overrides) for run in runs]
    members = [member for member, _ in prepared]
    task = join(members, scoring=True)
    if table and not task.traits.has_plain_head:
        raise UserError("eval writes a table only of labels, tags and numbers. Use visionrig predict.")
    sources = [find_sources(*own, uses_kept=not overrides) for own in prepared]
    metrics: dict[str, float] = {}
    tables = {}
    with members[0].run.importer.active(), settings_of(members[0]), evaluating():
        for part in parts:
            if scored := [own[part] for own in sources if part in own]:
                paths, records = assess_jointly(task, scored, part)
                outputs = records.pop(JOINT, None)
                metrics |= {f"{part}/{name}": value for name, value in score(task, records).items()}
                if table:
                    tables[part] = paths, _tabulate(task, records, outputs)
    if not metrics:
        raise UserError(NOTHING_TO_SCORE)
    if table:
        write_predictions(table, tables)
    return metrics


def find_sources(member: Member, read_feed: Callable[[], Feed], uses_kept: bool) -> dict[str, Source]:
    """By part."""
    kept = read_outputs(member.run.folder) if uses_kept else {}
    if kept and all(len(own.targets) for own in kept.values()):
        return {part: Source.kept(outputs, member.device) for part, outputs in kept.items()}
    feed = read_feed()
    return {
        part: Source.kept_boxes(kept[part], loader) if kept else Source.computed(member, loader)
        for part in PARTS
        for loader in member.task.evaluation(feed, part)
    }


def assess_jointly(task: Any, sources: Sequence[Source], part: str) -> tuple[list[str], Records]:
    """The images' paths, and their records."""
    groups = _group_images(sources)
    count = sum(map(len, groups.values()))
    is_shared = list(groups) == [tuple(range(len(sources)))]
    how = "" if is_shared else ", each by the runs that have held it out"
    log.info(f"Scoring {count:,} {part} images{how}")
    paths: list[str] = []
    records = []
    with progress_bar(f"Scoring {part}", count) as advance:
        for answering, numbers in _in_chunks(groups, sources):
            taken = (source.take(rows) for source, rows in zip(answering, numbers.T, strict=True))
            outputs, targets = zip(*taken, strict=True)
            joint = task.average(outputs) if len(outputs) > 1 else outputs[0]
            kept = {JOINT: joint} if task.traits.has_plain_head else {}
            records.append(task.assess(joint, targets[0]) | kept)
            paths += [answering[0].paths[number] for number in numbers[:, 0]]
            advance(len(numbers))
    return paths, join_records(records)


def _group_images(sources: Sequence[Source]) -> dict[tuple[int, ...], np.ndarray]:
    """By the sources that have them, [images, sources] of their numbers in each."""
    places: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for index, source in enumerate(sources):
        copies = Counter[int]()
        for number, key in enumerate(source.hashes.tolist()):
            copies[key] += 1
            places[key, copies[key]][index] = number
    groups = defaultdict(list)
    for place in places.values():
        groups[tuple(place)].append(list(place.values()))
    return {indices: np.array(numbers) for indices, numbers in groups.items()}


def _in_chunks(
    groups: dict[tuple[int, ...], np.ndarray], sources: Sequence[Source]
) -> Iterator[tuple[list[Source], np.ndarray]]:
    size = min(source.at_once for source in sources)
    for indices, numbers in groups.items():
        for start in range(0, len(numbers), size):
            yield [sources[index] for index in indices], numbers[start : start + size]


def _tabulate(task: Any, records: Records, outputs: torch.Tensor) -> dict[str, Any]:
    columns = task.tabulate(own_records(records), Samples([]))
    if task.traits.compares_with != "numbers":
        probabilities = outputs.softmax(1) if task.traits.is_classifier else outputs.sigmoid()
        columns |= zip((f"confidence_{name}" for name in task.classes), probabilities.T.tolist(), strict=True)
    return columns
