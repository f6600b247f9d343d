"""The features of a frozen backbone, which are computed once and then kept in the cache."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.augment.tensors import to_device
from visionrig.data.imageset import digest_of
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Chunk, Loader
from visionrig.data.stores import cache
from visionrig.data.subset import ranks_in_class
from visionrig.models.evaluating import evaluating
from visionrig.models.head import head_names, head_of, pooled_head_input
from visionrig.models.logistic import fit_head
from visionrig.randomness import Draws
from visionrig.runs.checkpoints import weights_sha256
from visionrig.system.console import log, progress_bar

MOST_BYTES = 20 * 10**9  # of all features in the cache
_FILE = "features.bin"
_BATCH_SIZES = {"cpu": 8, "cuda": 128, "mps": 32}


@dataclass(frozen=True)
class FeatureLoader(Loader):
    """Its batches hold [N, width] features in place of the images."""

    table: "FeatureTable" = field(kw_only=True)

    def batches(self, start: int = 0, stop: int | None = None) -> Generator[Batch, None, None]:
        """The features are computed now, so that no training step waits for them."""
        _ = self.table.array
        return super().batches(start, stop)

    def _read(self, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, Tensor]]:
        return ((chunk, to_device(self.table[chunk.rows], self.device)) for chunk in chunks)

    def _finish(self, images: Tensor, targets: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        return images, targets


def with_table(loader: Loader, table: "FeatureTable", kind: Callable[..., Loader] = FeatureLoader) -> Loader:
    return kind(**{setting.name: getattr(loader, setting.name) for setting in fields(Loader)}, table=table)


@dataclass(frozen=True)
class FeatureTable:
    """What a model's head gets for these rows of a set, through the eval steps."""

    model: nn.Module  # in evaluation mode
    feed: Feed
    rows: np.ndarray  # in rising order
    seconds: list[float] = field(default_factory=list, kw_only=True)  # spent computing, by it and its copies

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.array[np.searchsorted(self.rows, rows)])

    def read(self, places: np.ndarray) -> np.ndarray:
        """From the file, as all that is read through its map would count among the process's memory."""
        rows = np.empty((len(places), *self.array.shape[1:]), self.array.dtype)
        with Path(self.array.base.filename).open("rb") as file:  # type: ignore[union-attr]
            for row, place in zip(rows, places.tolist(), strict=True):
                file.seek(place * row.nbytes)
                file.readinto(row.data)
        return rows

    def compute(self, images: Tensor) -> Tensor:
        return pooled_head_input(self.model, images)

    @property
    def deciding_weights(self) -> dict[str, Tensor]:
        heads = tuple(f"{name}." for name in head_names(self.model))
        return {name: value for name, value in self.model.state_dict().items() if not name.startswith(heads)}

    @property
    def batch_size(self) -> int:
        """The batches decide the features' last bits, so they do not follow any job's own batch size."""
        return _BATCH_SIZES[self.feed.device.type]

    @cached_property
    def array(self) -> np.ndarray:
        """Of as many of the first rows as the cache has room for."""
        start = time.monotonic()
        # A few features stand for all else that decides them: the steps, the model's code and the kernels.
        heights, widths = self.feed.data.images.sizes[self.rows].T
        ratios = heights / widths
        sample = np.concatenate(list(self._compute_batches(self.rows[[0, ratios.argmin(), ratios.argmax()]])))
        row_bytes = sample[0].nbytes
        rows = self.rows if sample.ndim == 2 else self.rows[: MOST_BYTES // row_bytes]
        contents = self.feed.data.digest, weights_sha256(self.deciding_weights), digest_of(rows, sample)

        def build(folder: Path) -> None:
            log.info(f"Computing the features of {len(rows):,} images, for this run and later ones")
            cache.make_room(_FILE, MOST_BYTES - len(rows) * row_bytes)
            # On a full disk, writing to a mapped file would kill the process without a word.
            with (folder / _FILE).open("ab") as file:
                done = file.tell() // row_bytes // self.batch_size * self.batch_size
                file.truncate(done * row_bytes)
                with progress_bar("Computing features", len(rows), done) as advance:
                    for features in self._compute_batches(rows[done:]) if done < len(rows) else ():
                        file.write(features.tobytes())
                        advance(len(features))

        folder = cache.cached(("feature rows", self.feed.device.type, *contents), "", build, resumes=True)
        self.seconds.append(time.monotonic() - start)
        return cache.load_raw(folder / _FILE, sample.dtype, (len(rows), *sample.shape[1:]))

    def _compute_batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        settings = replace(self.feed.settings, eval_batch_size=self.batch_size)
        loader = replace(self.feed, settings=settings, rank=0, world=1).evaluation(rows)
        with closing(loader.batches()) as batches:
            for batch in batches:
                with evaluating():
                    features = self.compute(batch.images)
                yield features.numpy(force=True)


def fit_to_features(
    model: nn.Module, feed: Feed, each_class: int, decay: float, label_smoothing: float = 0.0
) -> None:
    """Fit the model's linear head to at most `each_class` training images of each class."""
    rows = np.unique(feed.data.rows("train"))
    rows = rows[ranks_in_class(feed.data.labels[rows], Draws.of("head"))[0] < each_class]
    labels = torch.from_numpy(feed.data.labels[rows])
    head = head_of(model)
    assert isinstance(head, nn.Linear)
    fit_head(head, FeatureTable(model, feed, rows)[rows], labels, decay, label_smoothing)
