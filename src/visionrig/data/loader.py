"""Batches of augmented images. A loader has no state: batch number n is always the same batch."""

import signal
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from visionrig.augment.pipeline import Pipeline
from visionrig.augment.shrink import Pixels
from visionrig.data.decode import with_channels
from visionrig.data.images import ArrayImages, PackedImages, convert_channels
from visionrig.data.imageset import ImageSet
from visionrig.data.order import Order, fixed, repeats
from visionrig.errors import UserError
from visionrig.processes import die_with_parent
from visionrig.randomness import Draws

# How many pixels are augmented at once: enough to hide the cost of a call, few enough for a CPU's cache.
_CHUNK_PIXELS = {"cpu": 1 << 21, "cuda": 1 << 23}


@dataclass(frozen=True)
class Batch:
    images: Tensor  # float32 [N, C, H, W], channels last in memory
    targets: Tensor  # [N] class numbers, or [N, classes] shares after MixUp or CutMix
    rows: np.ndarray  # [N] places in the set
    total: int  # the samples in this batch on all ranks together

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class _Chunk:
    """This rank's images of a few batches in a row."""

    first: int
    rows: np.ndarray
    draws: Draws
    sizes: list[int]
    totals: list[int]


@dataclass(frozen=True)
class Loader:
    data: ImageSet
    rows: np.ndarray
    spans: list[tuple[int, int]]
    pipeline: Pipeline
    channels: int
    draws: Draws
    order: Order = fixed
    image_pixels: int = 32 * 32  # the largest that an image gets on its way
    rank: int = 0
    world: int = 1
    workers: int = 0
    pin_memory: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    resident: Tensor | None = None  # the set's array on the device, if it fits there

    def __len__(self) -> int:
        """The batches in an epoch."""
        return len(self.spans)

    def batches(self, start: int = 0, stop: int | None = None) -> Generator[Batch, None, None]:
        """Batches `start` up to `stop` (one epoch by default), counted on through the epochs.

        A rank with no share in an evaluation batch gets an empty one.
        """
        stop = start + len(self) if stop is None else stop
        read = self._from_images if self.pipeline.reason else self._from_array
        for chunk, images in read(self._chunks(start, stop)):
            labels = self._to_device(torch.from_numpy(self.data.labels[chunk.rows]))
            end = 0
            for number, (size, total) in enumerate(zip(chunk.sizes, chunk.totals, strict=True), chunk.first):
                own = slice(end, end := end + size)
                if start <= number < stop:
                    pair = images[own], labels[own]
                    if size:
                        pair = self.pipeline.finish(*pair, len(self.data.classes), chunk.draws[own])
                    yield Batch(*pair, chunk.rows[own], total)

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    @cached_property
    def _batches_in_chunk(self) -> int:
        if self.pipeline.reason:
            return 1
        pixels = (self.spans[0][1] // self.world + 1) * self.image_pixels
        return max(1, round(_CHUNK_PIXELS.get(self.device.type, _CHUNK_PIXELS["cpu"]) / pixels))

    def _chunks(self, start: int, stop: int) -> Iterator[_Chunk]:
        step = self._batches_in_chunk
        for epoch in range(start // len(self), -(-stop // len(self))):
            rows = self.rows[self.order(self.data.labels[self.rows], self.draws.at("order", epoch))]
            draws = self.draws.at("images", epoch, rows, repeats(rows))
            for offset in range(0, len(self), step):
                first, spans = epoch * len(self) + offset, self.spans[offset : offset + step]
                if first < stop and first + len(spans) > start:
                    shares = [np.arange(begin + self.rank, end, self.world) for begin, end in spans]
                    own, totals = np.concatenate(shares), [end - begin for begin, end in spans]
                    yield _Chunk(first, rows[own], draws[own], [len(share) for share in shares], totals)

    def _from_array(self, chunks: Iterable[_Chunk]) -> Iterator[tuple[_Chunk, Tensor]]:
        assert isinstance(self.data.images, ArrayImages)
        source = self.data.images.tensor if self.resident is None else self.resident
        for chunk in chunks:
            if not len(chunk.rows):
                yield chunk, torch.empty(0)
                continue
            images, rest = self.pipeline.fetch(source, chunk.rows, chunk.draws)
            yield chunk, rest.augment([convert_channels(self._to_device(images), self.channels)], chunk.draws)

    def _from_images(self, chunks: Iterable[_Chunk]) -> Iterator[tuple[_Chunk, Tensor]]:
        prepared = DataLoader(
            _Preparation(self.data, self.pipeline, self.channels),
            sampler=chunks,
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=self.workers,
            pin_memory=self.pin_memory,
            worker_init_fn=_start_worker,
            multiprocessing_context=("fork" if sys.platform == "linux" else "spawn")
            if self.workers
            else None,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        for chunk, groups in prepared:
            if isinstance(groups, UserError):
                raise groups
            placed = [self._to_device(group) for group in groups]
            yield chunk, self.pipeline.augment(placed, chunk.draws) if placed else torch.empty(0)


@dataclass(frozen=True)
class _Preparation(Dataset):
    """The per-image part of the work, which may run in a worker process."""

    data: ImageSet
    pipeline: Pipeline
    channels: int

    def __getitem__(self, chunk: _Chunk) -> tuple[_Chunk, list[Tensor] | UserError]:
        openers = [partial(self._open, row) for row in chunk.rows.tolist()]
        try:
            sizes = self.data.images.sizes[chunk.rows]
            return chunk, self.pipeline.prepare(openers, sizes, chunk.draws) if openers else []
        except UserError as error:
            return chunk, error  # were it raised, DataLoader would put a traceback in its message

    def _open(self, row: int, shrink: float) -> Pixels:
        images = self.data.images
        if isinstance(images, PackedImages) and images.channels == self.channels:
            return images.view(row)
        return with_channels(images.open(row, shrink), self.channels)


def _as_it_is(item: Any) -> Any:
    return item


def _start_worker(number: int) -> None:
    """A signal to the whole process group is the trainer's to answer: it needs its workers until then."""
    die_with_parent()
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
