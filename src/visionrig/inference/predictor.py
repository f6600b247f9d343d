"""A run's model on new images, prepared exactly as its own evaluation images were."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.build.task import task_class
from visionrig.data.loading.batch import Batch, join_batches
from visionrig.data.stores.images import Images
from visionrig.data.targets import KINDS
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.labels import LABELS
from visionrig.data.targets.spatial import Annotation
from visionrig.errors import UnreadableImage, UserError
from visionrig.inference.inputs import in_batches, list_images, open_image
from visionrig.inference.labels import Labelled
from visionrig.inference.video import Frame, VideoWriter, annotated
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.evaluating import evaluating
from visionrig.pictures import LARGEST_DRAWN
from visionrig.system.console import log
from visionrig.tasks.answers import Answer
from visionrig.tasks.task import answering_network
from visionrig.training.devices import choose_device


class Predictor:
    def __init__(self, run: StoredRun, device: torch.device, overrides: Sequence[str] = ()) -> None:
        self.own_code = run.importer.active
        with self.own_code():
            kind = task_class(run.config)
            request = run.request(overrides, [f"task.{name}" for name in kind.predict_settings])
            self._device = device
            self.task = run.task(device, request.config)
        self.preprocessing = run.preprocessing(self.task.predicts_on)
        targets = KINDS.get(kind.needs.targets or "", LABELS)
        # New images have no targets. Their kind matters only if predictions must be mapped back onto them.
        self._kind = targets if targets.spatial else LABELS
        self.classes: Sequence[str] = run.result.output_classes
        self.model = answering_network(self.task)  # takes what `preprocess` gives, stacked into a batch

    @classmethod
    def of(cls, run: str | Path, device: str, trust_code: bool, overrides: Sequence[str] = ()) -> "Predictor":
        return cls(StoredRun.open(run, trust_code), torch.device(choose_device(device)), overrides)

    def predict(self, inputs: Any, top_k: int = 5) -> list[Answer]:
        """A row for each image: `path` and the task's answers or, for a bad file, `error`.

        `inputs` is a file, a folder, a table of files, a video, a PIL image, an [H, W, C] array or a
        [C, H, W] tensor, or several of those.
        """
        rows = list(self.rows(inputs, top_k))
        for row in rows:
            if "error" in row:
                log.warning(f"{row['path'] or 'An image'} was not predicted: {row['error']}")
        return rows

    def rows(
        self, inputs: Any, top_k: int, draws: bool = True, video: VideoWriter | None = None
    ) -> Iterator[Answer]:
        """As `predict`, a batch at a time, and silent about bad files. `draws` is about annotations."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        for source, store, answer in self._map(inputs, lambda batch: self.task.predict(batch, top_k)):
            if not isinstance(source, Frame):
                yield {"path": source if isinstance(source, str) else None} | self._shown(
                    answer, store, draws
                )
                continue
            answer = self._shown(answer, store, draws=bool(video))
            if video and store:
                video.add(annotated(store.open(0), answer), source.time)
            # A picture for each frame would soon fill the memory or the disk.
            yield source.columns | {
                name: own for name, own in answer.items() if not isinstance(own, Image.Image)
            }

    def _shown(self, answer: Any, store: Images | None, draws: bool) -> Answer:
        if store is None:
            return {"error": answer}
        side = LARGEST_DRAWN if store.sizes.max() > LARGEST_DRAWN else None
        return {
            name: value.drawn(store.open(0), self.classes, side) if isinstance(value, Annotation) else value
            for name, value in answer.items()
            if draws or not isinstance(value, Annotation)
        }

    def labels(self, inputs: Any) -> Iterator[Labelled | str]:
        """Each file's objects, or else what is wrong with it."""
        for source, store, answer in self.map_images(inputs, lambda batch: self.task.predict(batch, 1)):
            if store is None:
                yield f"{source}: {answer}"
                continue
            objects = next((value for value in answer.values() if isinstance(value, Boxes)), None)
            if objects is None:
                raise UserError("Only objects can be written as labels: boxes, instances or keypoints.")
            yield Labelled(str(source), tuple(store.sizes[0].tolist()), objects)

    def embed(self, inputs: Any) -> np.ndarray:
        """[N, width] of the features before the head, for the inputs that `predict` takes, in its order."""
        found = []
        for source, store, features in self.map_images(inputs, self.features):
            if store is None:  # Leaving its row out would shift all later ones.
                raise UserError(f"{source or 'An image'} cannot be embedded: {features}")
            found.append(features)
        if not found:
            raise UserError("There are no images to embed.")
        return np.stack(found)

    def features(self, batch: Batch) -> np.ndarray:
        if batch.tiled:
            return np.stack(
                [np.concatenate(list(map(self.features, own.batches()))).mean(0) for own in batch.tiled]
            )
        return self.task.embeddings_of(batch).float().cpu().numpy()

    def map_images(
        self, inputs: Any, work: Callable[[Batch], Iterable[Any]]
    ) -> Iterator[tuple[str | None, Images | None, Any]]:
        """For each image, its path, its pixels and its result. A bad file has no pixels, and a message."""
        for source, store, result in self._map(inputs, work):
            if isinstance(source, Frame):
                raise UserError(
                    f"{source.path} is a video, whose frames only predict's tables and --video take."
                )
            yield source if isinstance(source, str) else None, store, result

    def _map(
        self, inputs: Any, work: Callable[[Batch], Iterable[Any]]
    ) -> Iterator[tuple[Any, Images | None, Any]]:
        config = self.preprocessing.config
        sources = list_images(inputs, bands=bool(config.dataset.bands) or config.channels not in (1, 3))
        for batch in in_batches(sources, config.loader.eval_batch_size):
            stores = {}
            ready = {}
            results = dict[int, Any]()
            for number, source in enumerate(batch):
                try:
                    stores[number], ready[number] = self._prepare(source)
                except (UnreadableImage, UserError) as error:
                    results[number] = str(error)
            for shapes in {one.shapes for one in ready.values()}:
                alike = {number: one for number, one in ready.items() if one.shapes == shapes}
                with self.own_code(), evaluating():
                    results.update(zip(alike, work(join_batches(list(alike.values()))), strict=True))
            for number, source in enumerate(batch):
                yield source, stores.get(number), results[number]

    def preprocess(self, image: Any) -> Tensor:
        """One file or image as the normalised [C, H, W] tensor that the model takes, on its device."""
        _, batch = self._prepare(image)
        if batch.tiled:
            raise UserError("This image goes to the model in tiles, so it has no one tensor.")
        return batch.images[0]

    def _prepare(self, image: Any) -> tuple[Images, Batch]:
        store = open_image(image, self.preprocessing.config)
        with self.own_code():
            return store, self.preprocessing.batch_of(store, self._kind, self._device)
