"""Batches of augmented images. A loader has no state: batch number n is always the same batch."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import tee
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from visionrig.augment.pipeline import Pipeline
from visionrig.augment.placement import size_of
from visionrig.augment.resize import Opener, Pixels
from visionrig.augment.tensors import to_device
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.order import Order, fixed, repeats
from visionrig.data.loading.streams import Together
from visionrig.data.loading.workers import WorkerPool
from visionrig.data.stores.drawing import drawing
from visionrig.data.stores.images import ArrayImages, convert_channels, pixels_of
from visionrig.randomness import Draws
from visionrig.system.threads import map_in_threads

# How many pixels are augmented at once: enough to hide the cost of a call, few enough for a CPU's cache.
_CHUNK_PIXELS = {"cpu": 1 << 22, "cuda": 1 << 23}
_AT_ONCE = 16  # decoded photos that views share


@dataclass(frozen=True)
class Chunk:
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
    views: Mapping[str, Pipeline] = field(default_factory=dict)
    view: str = "images"  # Views share the order of the images, but each has its own random draws.
    scoring: bool = False  # For scoring, annotations stay in the original image's pixels.
    image_pixels: int = 32 * 32  # the largest that an image gets on its way
    run_epochs: float = math.inf  # how long training goes on
    rank: int = 0
    world: int = 1
    workers: int = 0
    pool: WorkerPool = field(default_factory=WorkerPool)
    pin_memory: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    prepared: Iterator[tuple[Chunk, list[Tensor]]] | None = None  # for one pass, if views share a decoding

    def __len__(self) -> int:
        """The batches in an epoch."""
        return len(self.spans)

    def batches(self, start: int = 0, stop: int | None = None) -> Generator[Batch, None, None]:
        """Batches `start` up to `stop` (one epoch by default), counted on through the epochs.

        A rank with no share in an evaluation batch gets an empty one.
        """
        stop = start + len(self) if stop is None else stop
        return self._with_views(start, stop) if self.views else self._batches(start, stop)

    def only(self, rows: np.ndarray) -> Self:
        """These rows as one batch, in this process alone."""
        return replace(self, rows=rows, spans=[(0, len(rows))], order=fixed, rank=0, world=1, workers=0)

    def some_rows(self, count: int) -> np.ndarray:
        """A fixed random few, in their order."""
        return self.rows[np.sort(self.draws.at("some").permutation(len(self.rows))[:count])]

    def as_view(self, name: str, pipeline: Pipeline) -> Self:
        """The same images in the same order, through other steps and with other draws."""
        return replace(self, pipeline=pipeline, view=f"view {name}", views={})

    def _with_views(self, start: int, stop: int) -> Generator[Batch, None, None]:
        loaders = [replace(self, views={}), *(self.as_view(*view) for view in self.views.items())]
        with ExitStack() as stack:
            if type(self) is Loader and not (self.data.in_memory or self.data.is_random):
                chunks = zip(*(loader._chunks(start, stop) for loader in loaders), strict=True)  # noqa: SLF001
                done = self._in_workers(partial(_prepare_views, loaders), chunks)
                shared = tee(stack.enter_context(closing(done)), len(loaders))
                loaders = [
                    replace(loader, prepared=_of_view(own, number))
                    for number, (loader, own) in enumerate(zip(loaders, shared, strict=True))
                ]
            for batches in stack.enter_context(closing(Together(loaders).batches(start, stop))):
                batch, *views = batches.parts
                yield replace(batch, views=dict(zip(self.views, (v.images for v in views), strict=True)))

    def _batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        for chunk, images in self._read(self._chunks(start, stop)):
            targets = to_device(self.data.kind.collate(self.data, chunk.rows), self.device)
            end = 0
            for number, (size, total) in enumerate(zip(chunk.sizes, chunk.totals, strict=True), chunk.first):
                own = slice(end, end + size)
                end += size
                if start <= number < stop:
                    pair = images[own], targets[own]
                    rows = chunk.rows[own]
                    if size:
                        pair = self._finish(*pair, chunk.draws[own])
                    yield Batch(*pair, rows, total, self.pipeline.normalize, self.data.extras_of(rows))

    def _read(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Tensor]]:
        return self._from_images(chunks) if self.pipeline.is_per_image else self._from_array(chunks)

    def _in_workers(self, work: Callable[[Any], Any], jobs: Iterable[Any]) -> Generator[Any, None, None]:
        return self.pool.map(work, jobs, self.workers, self.pin_memory)

    def _finish(self, images: Tensor, targets: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        return self.pipeline.finish(images, targets, len(self.data.classes), draws)

    @cached_property
    def _batches_in_chunk(self) -> int:
        if self.pipeline.is_per_image:
            return 1
        pixels = (self.spans[0][1] // self.world + 1) * self.image_pixels
        return max(1, round(_CHUNK_PIXELS.get(self.device.type, _CHUNK_PIXELS["cpu"]) / pixels))

    def _chunks(self, start: int, stop: int) -> Iterator[Chunk]:
        step = self._batches_in_chunk
        for epoch in range(start // len(self), -(-stop // len(self))):
            rows = self.rows[self.order(self.data.labels[self.rows], self.draws.at("order", epoch))]
            copies = repeats(rows)
            phases = self.draws.at(self.view, rows, copies).uniform("phase")
            draws = Draws(self.draws.at(self.view, epoch, rows, copies).keys, phases, epoch)
            for offset in range(0, len(self), step):
                first = epoch * len(self) + offset
                spans = self.spans[offset : offset + step]
                if first < stop and first + len(spans) > start:
                    shares = [np.arange(begin + self.rank, end, self.world) for begin, end in spans]
                    own = np.concatenate(shares)
                    totals = [end - begin for begin, end in spans]
                    yield Chunk(first, rows[own], draws[own], [len(share) for share in shares], totals)

    def _from_array(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Tensor]]:
        assert isinstance(self.data.images, ArrayImages)
        source = self.data.images.near(self.device)
        for chunk in chunks:
            if not len(chunk.rows):
                yield chunk, torch.empty(0)
                continue
            images, rest = self.pipeline.fetch(source, chunk.rows, chunk.draws)
            images = convert_channels(to_device(images, self.device), self.channels)
            yield chunk, rest.augment([images], chunk.draws)

    def _from_images(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Tensor]]:
        for chunk, groups in self.prepared or self._in_workers(self._prepare, chunks):
            placed = [to_device(group, self.device) for group in groups]
            yield chunk, self.pipeline.augment(placed, chunk.draws) if placed else torch.empty(0)

    def _prepare(self, chunk: Chunk) -> list[Tensor]:
        images = self.data.images
        rows = chunk.rows.tolist()
        openers: list[Opener] = [partial(pixels_of, images, row, self.channels) for row in rows]
        sizes = images.sizes[chunk.rows]
        if self.data.is_random and not self.scoring:
            drawn = []
            for opener, key in zip(openers, chunk.draws.at("item").keys, strict=True):
                with drawing(key):
                    drawn.append(opener())
            openers = list(map(_opener_of, drawn))
            sizes = np.array(list(map(size_of, drawn)))
        return self.pipeline.prepare(openers, sizes, chunk.draws)


def _opener_of(pixels: Pixels) -> Opener:
    return lambda shrink=1, rows=0: pixels


def _prepare_views(loaders: Sequence[Loader], chunks: Sequence[Chunk]) -> list[list[Tensor]]:
    """Each image is decoded once, at the size that its most detailed view needs."""
    images = loaders[0].data.images
    rows = chunks[0].rows
    sizes = images.sizes[rows]
    views = [(loader.pipeline, chunk.draws) for loader, chunk in zip(loaders, chunks, strict=True)]
    shrinks = np.min([pipeline.shrinks(sizes, draws) for pipeline, draws in views], axis=0)

    def decode(number: int) -> Pixels:
        return pixels_of(images, int(rows[number]), loaders[0].channels, shrinks[number])

    prepared: list[list[Tensor]] = [[] for _ in views]
    for start in range(0, len(rows), _AT_ONCE):
        piece = slice(start, start + _AT_ONCE)
        decoded = map_in_threads(decode, range(len(rows))[piece], threads=torch.get_num_threads())
        for groups, (pipeline, draws) in zip(prepared, views, strict=True):
            openers = [_opener_of(copy.copy(pixels)) for pixels in decoded]
            groups.extend(pipeline.prepare(openers, sizes[piece], draws[piece]))
    return list(map(_regroup, prepared))


def _regroup(groups: list[Tensor]) -> list[Tensor]:
    """One batch, or batches of one if the sizes differ."""
    if len({group.shape[1:] for group in groups}) == 1:
        return [torch.cat(groups)]
    return [image for group in groups for image in group.split(1)]


def _of_view(done: Iterable[tuple[Any, Any]], view: int) -> Iterator[tuple[Chunk, list[Tensor]]]:
    return ((chunks[view], groups[view]) for chunks, groups in done)
