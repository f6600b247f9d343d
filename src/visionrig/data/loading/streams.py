"""Training batches that come from several loaders at once."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol

from visionrig.data.loading.batch import Batch


class Stream(Protocol):
    """Numbered batches. A `Loader` is one; so is anything that joins several loaders' batches."""

    def __len__(self) -> int:
        """The batches in an epoch."""

    def batches(self, start: int, stop: int) -> Generator[Any, None, None]:
        """Each has a `len`, its samples on this rank, and a `total`, its samples on all ranks.

        The loop asks once, from wherever the run stands to its very end.
        """


@dataclass(frozen=True)
class Batches:
    """One batch of each loader. The first gives the size, by which ranks and logs weigh the step."""

    parts: Sequence[Batch]

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def total(self) -> int:
        return self.parts[0].total


@dataclass(frozen=True)
class Together:
    """Loaders in step. An epoch is the first one's."""

    loaders: Sequence[Stream]

    def __len__(self) -> int:
        return len(self.loaders[0])

    def batches(self, start: int, stop: int) -> Generator[Batches, None, None]:
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(loader.batches(start, stop))) for loader in self.loaders]
            yield from map(Batches, zip(*streams, strict=True))


class NoBatches:
    """For a run of no epochs."""

    def __len__(self) -> int:
        return 1

    def batches(self, start: int, stop: int) -> Generator[Any, None, None]:
        yield from ()
