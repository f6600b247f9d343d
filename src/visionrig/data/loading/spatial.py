"""Batches of images whose masks, boxes or points move with them. Every step takes one image at a time."""

from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from visionrig.augment.pipeline import Annotated
from visionrig.augment.placement import Placement, Size, corners
from visionrig.augment.tensors import channels_first, to_device
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Chunk, Loader
from visionrig.data.stores.decode import with_channels
from visionrig.data.targets.spatial import Annotation
from visionrig.randomness import Draws
from visionrig.system.threads import map_in_threads

_Sample = tuple[torch.Tensor, Annotation, Placement]

_KEPT_BYTES = 1 << 30  # for all of a loader's workers and ranks together


class _Opened(NamedTuple):
    size: Size  # as it is stored
    target: Annotation  # likewise
    annotated: Annotated  # after the steps that draw nothing


@dataclass
class _Kept:
    room: int  # in bytes
    rows: dict[int, _Opened] = field(default_factory=dict)

    def add(self, row: int, opened: _Opened) -> None:
        image, moved = opened.annotated
        arrays = *vars(opened.target).values(), *moved.values()
        self.room -= 4 * image.width * image.height + sum(getattr(array, "nbytes", 0) for array in arrays)
        if self.room >= 0:
            self.rows[row] = opened


def loader_class(data: ImageSet) -> type[Loader]:
    return SpatialLoader if data.kind.spatial else Loader


@dataclass(frozen=True)
class SpatialLoader(Loader):
    """Images of different sizes are padded to the batch's largest, to the right and below."""

    def _batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        chunks = self._chunks(start, stop)  # Each has one batch, as on any per-image path.
        for chunk, samples in self.pool.map(self._load_samples, chunks, self.workers, self.pin_memory):
            images = self._finish_padded([pixels for pixels, _, _ in samples], chunk.draws)
            targets = [target for _, target, _ in samples]
            placements = [placement for _, _, placement in samples]
            normalize = self.pipeline.normalize
            extras = self.data.extras_of(chunk.rows)
            yield Batch(
                images, targets, chunk.rows, chunk.totals[0], normalize, extras, placements=placements
            )

    def _finish_padded(self, pixels: list[torch.Tensor], draws: Draws) -> torch.Tensor:
        def finish(images: torch.Tensor, draws: Draws) -> torch.Tensor:
            return self.pipeline.finish(to_device(images, self.device), torch.empty(0), 1, draws)[0]

        shapes = [tuple(image.shape) for image in pixels]
        if len(set(shapes)) == 1:
            return finish(torch.stack(pixels), draws)
        largest = np.max(shapes or [(0, 0, self.channels)], axis=0)
        images = channels_first(torch.zeros(len(pixels), *largest, device=self.device))
        for number, (height, width, _) in enumerate(shapes):
            images[number, :, :height, :width] = finish(pixels[number][None], draws[number : number + 1])[0]
        return images

    def _load_samples(self, chunk: Chunk) -> list[_Sample]:
        threads = torch.get_num_threads() if self.pipeline.is_threaded else 1
        opened = map_in_threads(self._open, chunk.rows.tolist(), threads=threads)
        augmented = self.pipeline.run_random([sample.annotated for sample in opened], chunk.draws)
        samples = []
        for (size, target, _), (image, moved) in zip(opened, augmented, strict=True):
            shape = image.height, image.width
            if self.scoring:
                frame = moved["corners"].numpy().ravel()
            else:
                frame = np.array([0, 0, *image.size])
                target = target.from_tv_tensors(moved, shape)
            pixels = torch.from_numpy(np.atleast_3d(np.array(image)))
            samples.append((pixels, target, Placement(size, shape, frame)))
        return samples

    def _open(self, row: int) -> _Opened:
        """Training keeps what it has opened for its later epochs, as far as there is room."""
        if row in self._kept.rows:
            return self._kept.rows[row]
        (target,) = self.data.kind.collate(self.data, np.array([row]))
        image = with_channels(self.data.images.open(row), self.channels)
        size = image.height, image.width
        moving = corners(size) if self.scoring else target.to_tv_tensors(size)
        opened = _Opened(size, target, self.pipeline.run_fixed((image, moving)))
        if not self.scoring:
            self._kept.add(row, opened)
        return opened

    @cached_property
    def _kept(self) -> _Kept:
        return _Kept(room=_KEPT_BYTES // (self.world * max(1, self.workers)))
