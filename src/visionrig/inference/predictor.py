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

from visionrig.assembly.task import task_class
from visionrig.augment.targets import Target
from visionrig.config.tree import interpolated
from visionrig.console import log
from visionrig.data.annotated import loader_class
from visionrig.data.batch import Batch, joined
from visionrig.data.decode import UnreadableImage, decode, with_channels
from visionrig.data.images import ArrayImages, FileImages, Images, as_picture
from visionrig.data.imageset import ANNOTATED, ImageSet
from visionrig.data.photos import cached_sizes, open_at
from visionrig.data.readers.tree import image_files
from visionrig.errors import UserError
from visionrig.inference.stored import StoredRun
from visionrig.randomness import Draws
from visionrig.tasks.drawing import drawn
from visionrig.tasks.task import Answer
from visionrig.training.devices import choose_device
from visionrig.training.evaluation import evaluating


class Predictor:
    def __init__(self, run: StoredRun, device: torch.device, overrides: Sequence[str] = ()) -> None:
        self._device, kind = device, task_class(run.config)
        self._annotated = kind.needs.targets in ANNOTATED
        request = run.request(overrides, tuple(f"task.{name}" for name in kind.predict_settings))
        self._task = run.task(device, interpolated(request.config))
        self._run = run.of_set(self._task.predicts_on)
        self._pipelines = lru_cache(maxsize=4)(self._run.eval_pipelines)
        self.classes: Sequence[str] = run.folder.output_classes()
        self.model = self._task.answering  # takes what `preprocess` gives, stacked into a batch

    @classmethod
    def of(cls, run: str | Path, device: str, trust_code: bool, overrides: Sequence[str] = ()) -> "Predictor":
        return cls(StoredRun.open(run, trust_code), torch.device(choose_device(device)), overrides)

    def predict(self, inputs: Any, top_k: int = 5) -> list[Answer]:
        """A row for each image: `path` and the task's answers or, for a bad file, `error`.

        `inputs` is a file, a folder, a PIL image, an [H, W, C] array or a [C, H, W] tensor, or several.
        """
        rows = list(self.rows(inputs, top_k))
        for row in rows:
            if "error" in row:
                log.warning(f"{row['path'] or 'An image'} was not predicted: {row['error']}")
        return rows

    def rows(self, inputs: Any, top_k: int) -> Iterator[Answer]:
        """As `predict`, a batch at a time, and silent about bad files."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        sources = _each_image(inputs)
        while batch := list(islice(sources, self._run.config["loader"]["eval_batch_size"])):
            rows: list[Answer] = [{"path": source if isinstance(source, str) else None} for source in batch]
            ready = []
            for row, source in zip(rows, batch, strict=True):
                try:
                    store = _store(source)
                    ready.append((row, store, self._batch(store)))
                except (UnreadableImage, UserError) as error:
                    row["error"] = str(error)
            for shapes in {each.shapes for *_, each in ready}:
                alike = [each for each in ready if each[2].shapes == shapes]
                with evaluating():
                    answers = self._task.predict(joined([each for *_, each in alike]), top_k)
                for (row, store, _), answer in zip(alike, answers, strict=True):
                    for name, value in answer.items():
                        row[name] = (
                            drawn(store.open(0), value, self.classes) if isinstance(value, Target) else value
                        )
            yield from rows

    def preprocess(self, image: Any) -> Tensor:
        """One file or image as the normalised [C, H, W] tensor that the model takes."""
        return self._batch(_store(image)).images[0].cpu()

    def _batch(self, store: Images) -> Batch:
        config, known = self._run.config, self._run.result["input"]
        if config["loader"]["cache"] and not known["in_memory"]:
            store = _Single(open_at(store, 0, cached_sizes(store.sizes, config["loader"]["cache"])[0]))
        usual = store.sizes[0].tolist() == known["source_size"]
        if usual and known["in_memory"]:
            store = ArrayImages(
                np.atleast_3d(np.asarray(with_channels(store.open(0), config["channels"])))[None]
            )
        size = tuple(known["source_size"]) if usual else None
        views = dict(self._pipelines(size, isinstance(store, ArrayImages)))
        rows, main = np.zeros(1, np.int64), views.pop("")
        data = ImageSet(store, rows, self.classes, {}, "", targets=[Target()] if self._annotated else None)
        shared = data, rows, [(0, 1)], main, config["channels"], Draws.of("evaluation")
        return next(loader_class(data)(*shared, views=views, scoring=True, device=self._device).batches())


def _store(image: Any) -> Images:
    if not isinstance(image, str | os.PathLike):
        return _Single(as_picture(image))
    picture, size = decode(os.fspath(image), shrink=8)
    if picture.size == size[::-1]:
        return _Single(picture)
    return FileImages([os.fspath(image)], np.array([size]), len(picture.mode))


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
