"""The one place where loaders are made."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from visionrig.augment.pipeline import Pipeline
from visionrig.augment.placement import Size
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.loading.config import Loading
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.order import Order, balanced, batch_spans, in_laps, shuffled
from visionrig.data.loading.spatial import loader_class
from visionrig.data.loading.tiled import TiledLoader
from visionrig.data.loading.workers import WorkerPool
from visionrig.data.stores.images import ArrayImages
from visionrig.data.targets.labels import UNLABELLED
from visionrig.data.tiles import TileImages
from visionrig.errors import UserError
from visionrig.randomness import Draws

IN_TILES = "+tiles"


@dataclass(frozen=True)
class Feed:
    """What a task makes its loaders from: one set with its pipelines, and a feed for each further set."""

    data: ImageSet
    train_pipeline: Pipeline
    eval_pipeline: Pipeline
    settings: Loading
    channels: int
    shape: tuple[int, int, int]  # (C, H, W) of a training image as the model gets it
    eval_shape: tuple[int, int, int]
    seed: int = 0
    train_views: Mapping[str, Pipeline] = field(default_factory=dict)
    eval_views: Mapping[str, Pipeline] = field(default_factory=dict)
    view_shapes: Sequence[tuple[int, int, int]] = ()  # as `shape`, of each of `train_views`
    sets: Mapping[str, "Feed"] = field(default_factory=dict)
    rank: int = 0
    world: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    pool: WorkerPool = field(default_factory=WorkerPool)
    tile: Size | None = None  # in the originals' pixels, if they are scored tile by tile
    training_tiles: ImageSet | None = None  # what training then sees in place of the images
    count_epochs: Callable[[int], float] | None = None  # of the run, given the batches in each
    trains: bool = False  # false while a config is only tried, or a finished run is scored

    def training(
        self,
        rows: np.ndarray | None = None,
        stream: str = "train",
        *,
        batch_size: int | None = None,
        batches: int | None = None,
        views: Sequence[str] = (),
        order: Order | None = None,
    ) -> Loader:
        """Shuffled and augmented. Streams with different names draw independently.

        With `batches`, an epoch has that many full batches, and goes through the rows as often as it takes.
        A view that the config does not define is another draw of the main steps.
        """
        if self.training_tiles:
            return self.as_learnt.training(
                rows, stream, batch_size=batch_size, batches=batches, views=views, order=order
            )
        rows = self.data.rows("train") if rows is None else rows
        size = batch_size or self.settings.batch_size
        count = size * batches if batches else len(rows)
        if min(size, count) < self.world:
            raise UserError(
                f"{self.world} ranks cannot share batches of {min(size, count)}: "
                "loader.batch_size counts the samples of all ranks together."
            )
        # Batch norm cannot train on one sample, so each rank needs two of a leftover batch.
        spans = batch_spans(count, size, drop_last=self.settings.drop_last, least=min(size, 2 * self.world))
        order = order or (balanced if self.settings.balanced else shuffled)
        return self._loader(
            rows,
            spans,
            self.train_pipeline,
            Draws.of(self.seed, stream),
            order=partial(in_laps, order, count) if batches else order,
            run_epochs=self.count_epochs(len(spans)) if self.count_epochs else math.inf,
            views={name: self.train_views.get(name, self.train_pipeline) for name in views},
        )

    def evaluation(self, rows: np.ndarray) -> Loader:
        """In order, each sample once, through the eval steps."""
        if self.tile:
            return self._tiled(rows, self.tile)
        spans = batch_spans(len(rows), self.settings.eval_batch_size)
        draws = Draws.of("evaluation")
        return self._loader(rows, spans, self.eval_pipeline, draws, views=self.eval_views, scoring=True)

    def _tiled(self, rows: np.ndarray, tile: Size) -> Loader:
        store = TileImages.of(self.data.images, tile, rows)
        every = np.arange(len(store.places))
        digest = digest_of(self.data.digest, store.places, repr(tile))
        data = ImageSet(store.store, np.zeros_like(every), self.data.classes, {}, digest, kind=self.data.kind)
        tiles = self.of_tiles(replace(data, targets=[None] * len(every))).evaluation(every)
        spans = batch_spans(len(rows), self.world)
        return self._loader(
            rows, spans, self.eval_pipeline, tiles.draws, TiledLoader, store=store, tiles=tiles
        )

    def of_tiles(self, data: ImageSet) -> "Feed":
        """For scoring. Each rank takes all the tiles of its own images."""
        settings = replace(self.settings, workers=0)
        return replace(self, data=data, tile=None, training_tiles=None, settings=settings, rank=0, world=1)

    @property
    def as_learnt(self) -> "Feed":
        """With the samples that training really sees as its `data`."""
        if not self.training_tiles:
            return self
        return replace(self, data=self.training_tiles, tile=None, training_tiles=None)

    def without_labels(self) -> "Feed":
        """The same images, whose labels can reach neither a batch nor the order."""
        data = replace(self.data, labels=np.full_like(self.data.labels, UNLABELLED))
        return replace(self, data=data, settings=replace(self.settings, balanced=False))

    def without_images(self) -> "Feed":
        """One black pixel for each, for a model that does not look: nothing is decoded."""
        black = np.zeros((len(self.data.labels), 1, 1, self.shape[0]), np.uint8)
        data = replace(self.data, images=ArrayImages(black))
        plain = Pipeline({}, {}, self.eval_pipeline.normalize)
        return replace(self, data=data, train_pipeline=plain, eval_pipeline=plain, channels=self.shape[0])

    def throughout(self, **changes: Any) -> "Feed":
        """With these fields changed here and in each of the further sets."""
        sets = {name: replace(feed, **changes) for name, feed in self.sets.items()}
        return replace(self, **changes, sets=sets)

    @property
    def pipelines(self) -> list[Pipeline]:
        own = [self.train_pipeline, self.eval_pipeline, *self.train_views.values(), *self.eval_views.values()]
        return own + [pipeline for feed in self.sets.values() for pipeline in feed.pipelines]

    @property
    def fingerprint(self) -> str:
        """Each set's own, with spaces between. Its tiles are other data than the set is as a whole."""
        own = " ".join(feed.data.fingerprint for feed in (self, *self.sets.values()))
        return own + IN_TILES * bool(self.training_tiles)

    @property
    def unsplit_fingerprint(self) -> str:
        return " ".join(feed.data.unsplit for feed in (self, *self.sets.values()))

    def _loader(
        self,
        rows: np.ndarray,
        spans: list[tuple[int, int]],
        pipeline: Pipeline,
        draws: Draws,
        kind: Any = None,
        **more: Any,
    ) -> Loader:
        workers = self.settings.workers
        return (kind or loader_class(self.data))(
            self.data,
            rows,
            spans,
            pipeline,
            self.channels,
            draws,
            image_pixels=max(self.shape[1] * self.shape[2], int(self.data.images.sizes[0].prod())),
            rank=self.rank,
            world=self.world,
            workers=workers if isinstance(workers, int) and len(spans) > 1 else 0,
            pool=self.pool,
            pin_memory=self.settings.pin_memory and self.device.type == "cuda",
            device=self.device,
            **more,
        )
