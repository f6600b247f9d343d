"""A run's model on new images, prepared exactly as its own evaluation images were."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.console import log
from visionrig.data.decode import UnreadableImage, decode, with_channels
from visionrig.data.images import ArrayImages, FileImages, Images, as_picture
from visionrig.data.imageset import ImageSet
from visionrig.data.loader import Loader
from visionrig.data.photos import cached_sizes, open_at
from visionrig.data.readers.tree import image_files
from visionrig.errors import UserError
from visionrig.inference.stored import StoredRun
from visionrig.randomness import Draws
from visionrig.training.devices import choose_device

Row = dict[str, Any]


class Predictor:
    def __init__(self, run: StoredRun, device: torch.device) -> None:
        self._run, self._device, self._task = run, device, run.task(device)
        self._pipeline = lru_cache(maxsize=4)(run.eval_pipeline)
        self.classes: Sequence[str] = run.result["classes"]
        self.model = self._task.model  # takes what `preprocess` gives, stacked into a batch

    @classmethod
    def of(cls, run: str | Path, device: str, trust_code: bool) -> "Predictor":
        return cls(StoredRun.open(run, trust_code), torch.device(choose_device(device)))

    def predict(self, inputs: Any, top_k: int = 5) -> list[Row]:
        """A row for each image: `path`, `label`, `confidence`, `label_2`, … or, for a bad file, `error`.

        `inputs` is a file, a folder, a PIL image, an [H, W, C] array or a [C, H, W] tensor, or several.
        """
        rows = list(self.rows(inputs, top_k))
        for row in rows:
            if "error" in row:
                log.warning(f"{row['path'] or 'An image'} was not predicted: {row['error']}")
        return rows

    def rows(self, inputs: Any, top_k: int) -> Iterator[Row]:
        """As `predict`, a batch at a time, and silent about bad files."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        sources = _each_image(inputs)
        while batch := list(islice(sources, self._run.config["loader"]["eval_batch_size"])):
            rows: list[Row] = [{"path": source if isinstance(source, str) else None} for source in batch]
            ready = []
            for row, source in zip(rows, batch, strict=True):
                try:
                    ready.append((row, self.preprocess(source)))
                except (UnreadableImage, UserError) as error:
                    row["error"] = str(error)
            for shape in {image.shape for _, image in ready}:
                alike = [(row, image) for row, image in ready if image.shape == shape]
                images = torch.stack([image for _, image in alike]).to(
                    self._device, memory_format=torch.channels_last
                )
                with torch.no_grad():
                    for (row, _), answers in zip(alike, self._task.predict(images, top_k), strict=True):
                        row |= answers
            yield from rows

    def preprocess(self, image: Any) -> Tensor:
        """One file or image as the normalised [C, H, W] tensor that the model takes."""
        config, known = self._run.config, self._run.result["input"]
        if isinstance(image, str | os.PathLike):
            picture, size = decode(os.fspath(image), shrink=8)
            whole = picture.size == size[::-1]
            store: Images = (
                _Single(picture)
                if whole
                else FileImages([os.fspath(image)], np.array([size]), len(picture.mode))
            )
        else:
            store = _Single(as_picture(image))
        if config["loader"]["cache"] and not known["in_memory"]:
            store = _Single(open_at(store, 0, cached_sizes(store.sizes, config["loader"]["cache"])[0]))
        usual = store.sizes[0].tolist() == known["source_size"]
        if usual and known["in_memory"]:
            store = ArrayImages(
                np.atleast_3d(np.asarray(with_channels(store.open(0), config["channels"])))[None]
            )
        pipeline = self._pipeline(
            tuple(known["source_size"]) if usual else None, isinstance(store, ArrayImages)
        )
        rows = np.zeros(1, np.int64)
        data = ImageSet(store, rows, self.classes, {}, digest="")
        return next(
            Loader(data, rows, [(0, 1)], pipeline, config["channels"], Draws.of("evaluation")).batches()
        ).images[0]


@dataclass(frozen=True)
class _Single:
    picture: Image.Image

    @property
    def sizes(self) -> np.ndarray:
        return np.array([self.picture.size[::-1]])

    @property
    def channels(self) -> int:
        return len(self.picture.mode)

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        return self.picture


def _each_image(inputs: Any) -> Iterator[Any]:
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs).expanduser()
        yield from image_files(path) if path.is_dir() else [str(path)]
    elif _is_one_array(inputs) or not isinstance(inputs, Iterable):
        yield inputs
    else:
        for each in inputs:
            yield from _each_image(each)


def _is_one_array(inputs: Any) -> bool:
    if not isinstance(inputs, np.ndarray | Tensor):
        return False
    channels = inputs.shape[0 if isinstance(inputs, Tensor) else -1] if inputs.ndim == 3 else None
    return inputs.ndim == 2 or channels in (1, 3, 4)
