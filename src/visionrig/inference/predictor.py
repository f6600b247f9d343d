"""A run's model, or several, on new images, which are prepared exactly as its own evaluation images were."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.data.loading.batch import Batch, join_batches
from visionrig.data.stores.images import Images
from visionrig.data.targets import KINDS
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UnreadableImage, UserError
from visionrig.inference.answering import UNFAMILIAR, Answering, Result, without_frames
from visionrig.inference.ensemble import Member, join, open_runs
from visionrig.inference.inputs import in_batches, list_images, open_image
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.averaging import mean
from visionrig.models.evaluating import evaluating
from visionrig.models.familiarity import References
from visionrig.models.head import listening_to_head, pool_for_head
from visionrig.randomness import forked_rng
from visionrig.runs.outputs import read_references
from visionrig.system.processes import keep_freed_memory
from visionrig.system.threads import map_in_threads
from visionrig.tasks.answers import Answer
from visionrig.tasks.task import answering_network
from visionrig.training.devices import choose_device


class Predictor(Answering):
    def __init__(
        self, runs: Sequence[StoredRun], device: torch.device, overrides: Sequence[str] = ()
    ) -> None:
        self._members = [Member.of(run, device, overrides, "predict_settings") for run in runs]
        keep_freed_memory()
        self._device = device
        self._references = list(filter(None, (read_references(run.folder) for run in runs)))
        self.task = join(self._members)
        self.own_code = runs[0].importer.active
        self.classes = runs[0].result.output_classes
        self.table = runs[0].result.table
        targets = KINDS.get(self.task.needs.targets or "", LABELS)
        # New images have no targets. Their kind matters only if predictions must be mapped back onto them.
        self._kind = targets if targets.spatial else LABELS

    @classmethod
    def of(cls, run: str | Path, device: str, trust_code: bool) -> "Predictor":
        return cls(open_runs([run], trust_code), torch.device(choose_device(device)))

    @property
    def only_member(self) -> Member:
        first, *others = self._members
        if others:
            raise UserError(
                f"This needs one model, and not an ensemble. Name a run, such as {first.run.folder.path}"
            )
        return first

    @property
    def model(self) -> nn.Module:
        """It takes what `preprocess` gives, stacked into a batch."""
        return answering_network(self.only_member.task)

    def answer(self, inputs: Any, top_k: int) -> Iterator[Result]:
        return self._map(inputs, partial(self._answer, top_k))

    def _answer(self, top_k: int, *batches: Batch) -> list[Answer]:
        """Each member has a batch of its own."""
        if len(self._references) < len(self._members):
            return self._predict_jointly(top_k, batches)
        networks = [answering_network(member.task) for member in self._members]
        with ExitStack() as stack:
            heard = [stack.enter_context(listening_to_head(network)) for network in networks]
            answers = self._predict_jointly(top_k, batches)
        # A task of the user's may not call the head.
        if not all(inputs and len(inputs[0]) == len(answers) for inputs in heard):
            return answers
        features = map(pool_for_head, networks, (inputs[0] for inputs in heard))
        strangeness = mean(list(map(References.strangeness, self._references, features)))
        pairs = zip(answers, strangeness.tolist(), strict=True)
        return [answer | {UNFAMILIAR: answer.get(UNFAMILIAR, value > 1)} for answer, value in pairs]

    def _predict_jointly(self, top_k: int, batches: Sequence[Batch]) -> list[Answer]:
        if len(batches) == 1:
            return self.task.predict(batches[0], top_k)
        outputs = list(map(Member.compute_outputs, self._members, batches))
        return self.task.format_answers(self.task.average(outputs), top_k)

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
            by_tile = (np.concatenate(list(map(self.features, image.batches()))) for image in batch.tiled)
            return np.stack([features.mean(0) for features in by_tile])
        return self.task.embeddings_of(batch).float().cpu().numpy()

    def map_images(self, inputs: Any, work: Callable[[Batch], Iterable[Any]]) -> Iterator[Result]:
        _ = self.only_member
        return without_frames(self._map(inputs, work))

    def _map(self, inputs: Any, work: Callable[..., Iterable[Any]]) -> Iterator[Result]:
        config = self._members[0].preprocessing.config
        sources = list_images(inputs, bands=bool(config.dataset.bands) or config.channels not in (1, 3))
        for batch in in_batches(sources, config.loader.eval_batch_size):
            stores = {}
            by_shapes: dict[object, dict[int, Sequence[Batch]]] = {}
            results = dict[int, Any]()
            prepared = [self._prepare_each(member, batch) for member in self._members]
            for number, outcomes in enumerate(zip(*prepared, strict=True)):
                if faults := [own for own in outcomes if isinstance(own, str)]:
                    results[number] = faults[0]
                    continue
                opened, ready = zip(*outcomes, strict=True)
                stores[number] = opened[0]
                by_shapes.setdefault(tuple(own.shapes for own in ready), {})[number] = ready
            for alike in by_shapes.values():
                joined = (join_batches(own).to(self._device) for own in zip(*alike.values(), strict=True))
                with self.own_code(), evaluating():
                    results.update(zip(alike, work(*joined), strict=True))
            for number, source in enumerate(batch):
                yield source, stores.get(number), results[number]

    def preprocess(self, image: Any) -> Tensor:
        """One file or image as the normalised [C, H, W] tensor that the model takes, on its device."""
        with self.own_code():
            _, batch = self._prepare(self.only_member, image)
        if batch.tiled:
            raise UserError("This image goes to the model in tiles, so it has no one tensor.")
        return batch.to(self._device).images[0]

    def _prepare_each(self, member: Member, images: Sequence[Any]) -> list[Any]:
        """For each image, its store and its batch, or else what is wrong with it."""

        def attempt(image: Any) -> tuple[Images, Batch] | str:
            try:
                return self._prepare(member, image)
            except (UnreadableImage, UserError) as error:
                return str(error)

        # Threads that save and restore the generators at once would leave them changed.
        with member.run.importer.active(), forked_rng():
            threads = torch.get_num_threads() if member.preprocessing.suits_threads else 1
            return map_in_threads(attempt, images, threads=threads if len(images) > 1 else 1)

    def _prepare(self, member: Member, image: Any) -> tuple[Images, Batch]:
        store = open_image(image, member.preprocessing.config)
        return store, member.preprocessing.batch_of(store, self._kind, member.device)
