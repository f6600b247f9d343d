"""A sequence of things to learn, and the stream that goes through it once."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from visionrig.data.imageset import PARTS
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.streams import Batches, Together
from visionrig.data.subset import class_name, ranks_in_class, within_classes
from visionrig.errors import UserError, some
from visionrig.randomness import Draws

Groups = int | Sequence[Sequence[str | int]] | None

FIRST_SET = "first"  # what `dataset` is called among the others


@dataclass(frozen=True)
class Stage:
    name: str
    source: str  # its name under `sets`; empty for `dataset`
    labels: list[int]  # among all stages' classes


def class_names(feed: Feed) -> dict[str, list[str]]:
    """By set. Among several, a class is named after its set too: two sets' 7s are different classes."""
    if not feed.sets:
        return {"": list(feed.data.classes)}
    return {
        source: [f"{source or FIRST_SET}/{name}" for name in own.data.classes]
        for source, own in {"": feed, **feed.sets}.items()
    }


def plan_stages(names: Mapping[str, Sequence[str]], groups: Groups) -> list[Stage]:
    classes = list(chain(*names.values()))
    if (groups is None) == (len(names) == 1):
        raise UserError(
            "Continual learning goes either through groups of one dataset's classes (task.groups=5), or "
            "through several datasets (+dataset@sets.second=mnist task.groups=null)."
        )
    if groups is None:
        return [Stage(key or FIRST_SET, key, list(map(classes.index, own))) for key, own in names.items()]
    if isinstance(groups, int):
        labels = [group.tolist() for group in np.array_split(np.arange(len(classes)), groups)]
    else:
        named = [[class_name(name, classes, "task.groups") for name in group] for group in groups]
        labels = [list(map(classes.index, group)) for group in named]
    if len(labels) < 2 or min(map(len, labels)) < 1 or sorted(chain(*labels)) != list(range(len(classes))):
        raise UserError(
            f"task.groups must make two groups or more, which hold each class once: {some(classes)}. "
            "To leave classes out, use dataset.classes."
        )
    return [Stage(str(number), "", group) for number, group in enumerate(labels, start=1)]


def stage_feed(feed: Feed, stage: Stage, classes: Sequence[str]) -> Feed:
    """The stage's images alone, labelled among all stages' classes."""
    own = feed.sets[stage.source] if stage.source else feed
    data = within_classes(replace(own.data, classes=class_names(feed)[stage.source]), classes, "A set")
    in_stage = np.isin(data.labels, stage.labels)
    parts = {part: data.rows(part)[in_stage[data.rows(part)]] for part in PARTS}
    return replace(own, data=replace(data, parts=parts), sets={})


@dataclass(frozen=True)
class StageBatches(Batches):
    """The stage's own batch, then any that are replayed from earlier stages."""

    stage: int
    finished: Feed | None  # the stage's feed, on its last batch


@dataclass(frozen=True)
class InTurn:
    """Each stage has a share of the run that matches its size: with n epochs, n passes over its images."""

    feeds: Sequence[Feed]
    memory: int  # the images kept of each stage, for replay

    def __len__(self) -> int:
        return sum(self._lengths)

    @cached_property
    def _lengths(self) -> list[int]:
        return [len(feed.training()) for feed in self.feeds]

    def batches(self, start: int, stop: int) -> Generator[StageBatches, None, None]:
        if stop < len(self.feeds):
            raise UserError(
                f"{stop} batches are too few for {len(self.feeds)} stages. Raise trainer.max_steps."
            )
        begin = 0
        for stage, share in enumerate(np.cumsum(self._lengths).tolist()):
            # Every stage has a batch, however short the run.
            end = min(max(share * stop // len(self), begin + 1), stop - (len(self.feeds) - 1 - stage))
            first = max(start, begin)
            if first < end:
                with closing(self._stream(stage).batches(first - begin, end - begin)) as batches:
                    for number, batch in enumerate(batches, first + 1):
                        yield StageBatches(batch.parts, stage, self.feeds[stage] if number == end else None)
            begin = end

    def _stream(self, stage: int) -> Together:
        own = self.feeds[stage].training(stream=f"stage {stage}")
        replayed = [
            feed.training(
                self._kept(feed),
                f"replay of {number} in {stage}",
                batch_size=max(feed.world, math.ceil(feed.settings.batch_size / stage)),
                batches=len(own),
            )
            for number, feed in enumerate(self.feeds[:stage] if self.memory else [])
        ]
        return Together([own, *replayed])

    def _kept(self, feed: Feed) -> np.ndarray:
        """As many of each class as can be."""
        rows = feed.data.rows("train")
        ranks, _ = ranks_in_class(feed.data.labels[rows], Draws.of(feed.seed, "memory"))
        return rows[np.argsort(ranks, kind="stable")[: self.memory]]
