"""Batches of images whose masks, boxes or points move with them. Every step takes one image at a time."""

import math
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.transforms import v2

from visionrig.augment.mosaic import PIECES, Mosaic
from visionrig.augment.moving import for_each, is_mirrored, with_compass
from visionrig.augment.pipeline import Annotated, as_array
from visionrig.augment.placement import Placement, Size, TvTensors, corners, size_of
from visionrig.augment.tensors import channels_first, to_device
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.loader import Chunk, Loader
from visionrig.data.stores.decode import LARGE, taking_turns
from visionrig.data.stores.drawing import drawing
from visionrig.data.stores.images import pixels_of
from visionrig.data.targets.sides import Mirroring
from visionrig.data.targets.spatial import Annotation
from visionrig.randomness import Draws
from visionrig.system.threads import map_in_threads

_Sample = tuple[torch.Tensor, Annotation, Placement]

_KEPT_BYTES = 1 << 30  # for all of a loader's workers and ranks together
_AHEAD = 64  # images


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
        self.room -= getattr(image, "nbytes", 4 * math.prod(size_of(image)))
        self.room -= sum(getattr(array, "nbytes", 0) for array in arrays)
        if self.room >= 0:
            self.rows[row] = opened


def loader_class(data: ImageSet) -> type[Loader]:
    return SpatialLoader if data.kind.spatial else Loader


@dataclass(frozen=True)
class SpatialLoader(Loader):
    """Images of different sizes are padded to the batch's largest, to the right and below."""

    def _batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        chunks = self._chunks(start, stop)  # Each has one batch, as on any per-image path.
        if self.pipeline.is_threaded and not (self.workers or self.scoring or self.data.is_random):
            chunks = self._open_ahead(chunks)
        for chunk, samples in self._in_workers(self._load_samples, chunks):
            images = self._finish_padded([pixels for pixels, _, _ in samples], chunk.draws)
            targets = [target for _, target, _ in samples]
            placements = [placement for _, _, placement in samples]
            (total,) = chunk.totals
            normalize = self.pipeline.normalize
            extras = self.data.extras_of(chunk.rows)
            yield Batch(images, targets, chunk.rows, total, normalize, extras, placements=placements)

    def _open_ahead(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Threads gain little on one small batch, after which torch's own are still spinning."""
        while group := list(islice(chunks, 1 + _AHEAD // self.spans[0][1])):
            rows = {row for chunk in group for row in chunk.rows.tolist()} - self._kept.rows.keys()
            if rows and self._kept.room > 0:
                map_in_threads(self._keep, rows, threads=torch.get_num_threads())
            yield from group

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
        rows = chunk.rows.tolist()
        is_shared = self.pipeline.is_threaded and not self._kept.rows.keys() >= set(rows)
        threads = torch.get_num_threads() if is_shared else 1
        opened = map_in_threads(self._open, rows, chunk.draws.at("item").keys, threads=threads)
        mosaic = self.pipeline.mosaic
        if mosaic and chunk.first < mosaic.until * self.run_epochs * len(self):
            opened = [
                self._join_mosaic(mosaic, first, chunk.draws[n : n + 1]) for n, first in enumerate(opened)
            ]
        starts = [sample.annotated for sample in opened]
        if not self.scoring and self._sides.matter:
            starts = [(image, with_compass(moving, size_of(image))) for image, moving in starts]
        augmented = self.pipeline.run_random(starts, chunk.draws)
        samples = []
        for (size, target, _), (image, moved) in zip(opened, augmented, strict=True):
            shape = size_of(image)
            if self.scoring:
                frame = moved["corners"].numpy().ravel()
            else:
                frame = np.array([0, 0, *shape[::-1]])
                image, target = self._settle(image, target, moved)
            pixels = torch.from_numpy(np.array(as_array(image)))
            samples.append((pixels, target, Placement(size, shape, frame)))
        return samples

    def _settle(self, image: Any, target: Annotation, moved: TvTensors) -> tuple[Any, Annotation]:
        """A mirror swaps left and right. If it is not known how, a second mirror undoes it."""
        if is_mirrored(moved) and self._sides.doubt:
            image, moved = v2.functional.hflip(image), for_each(v2.functional.hflip, moved)
        target = target.from_tv_tensors(moved, size_of(image))
        return image, target.mirrored(self._sides.classes) if is_mirrored(moved) else target

    @cached_property
    def _sides(self) -> Mirroring:
        return self.data.kind.sides(self.data)

    def _join_mosaic(self, mosaic: Mosaic, first: _Opened, draws: Draws) -> _Opened:
        draws = draws.at("mosaic")
        partners = self.rows[draws.at("partners").integers(np.arange(PIECES - 1), len(self.rows))]
        pieces = [first, *map(self._open, partners.tolist(), draws.at("item", np.arange(len(partners))).keys)]
        pieces = [pieces[number] for number in draws.permutation(PIECES)]
        shape = size_of(first.annotated[0])
        canvas, placed = mosaic.lay_out(shape, [piece.annotated for piece in pieces], draws)
        one, *others = (
            piece.target.from_tv_tensors(moved, shape) for piece, moved in zip(pieces, placed, strict=True)
        )
        target = one.joined(others)
        return _Opened(first.size, target, (canvas, target.to_tv_tensors(shape)))

    def _open(self, row: int, key: np.integer) -> _Opened:
        """Training keeps what it has opened for its later epochs, as far as there is room."""
        if self.data.is_random and not self.scoring:
            with drawing(key):
                return self._decode(row)
        return self._kept.rows.get(row) or self._decode_in_turn(row)

    def _keep(self, row: int) -> None:
        if self._kept.room > 0:
            self._decode_in_turn(row)

    def _decode_in_turn(self, row: int) -> _Opened:
        with taking_turns() if self.data.images.sizes[row].prod() > LARGE else nullcontext():
            return self._decode(row)

    def _decode(self, row: int) -> _Opened:
        (target,) = self.data.kind.collate(self.data, np.array([row]))
        image = self._read_image(row)
        size = size_of(image)
        moving = corners(size) if self.scoring else target.to_tv_tensors(size)
        opened = _Opened(size, target, self.pipeline.run_fixed((image, moving)))
        if not self.scoring and not self.data.is_random:
            self._kept.add(row, opened)
        return opened

    def _read_image(self, row: int) -> Any:
        """As a tensor where that changes no pixel, since Pillow holds the interpreter's lock as it copies."""
        images = self.data.images
        if self.scoring or self.data.has_rasters or self.data.is_random or not self.pipeline.only_copies:
            return pixels_of(images, row, self.channels)
        pixels = pixels_of(images, row, self.channels, rows=int(images.sizes[row, 0]))
        return torch.from_numpy(np.atleast_3d(np.require(pixels, requirements="W")).transpose(2, 0, 1))

    @cached_property
    def _kept(self) -> _Kept:
        return _Kept(room=_KEPT_BYTES // (self.world * max(1, self.workers)))
