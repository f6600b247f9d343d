"""What `predict` offers, whether runs answer or an exported file does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from PIL import Image

from visionrig.data.stores.images import Images
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.spatial import Annotation
from visionrig.errors import UserError
from visionrig.inference.labels import Labelled
from visionrig.inference.video import Frame, VideoWriter, annotate
from visionrig.pictures import LARGEST_DRAWN
from visionrig.system.console import log
from visionrig.tasks.answers import Answer

UNFAMILIAR = "unfamiliar"  # the column that marks an image which is unlike the training images
# An image's source, its pixels and its result. A bad file has no pixels, and a message.
Result = tuple[Any, Images | None, Any]


class Answering(ABC):
    classes: Sequence[str]
    table: dict[str, Any]  # how the training table wrote its targets, if there was one

    @abstractmethod
    def answer(self, inputs: Any, top_k: int) -> Iterator[Result]: ...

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
        for source, store, answer in self.answer(inputs, top_k):
            if store is None:
                answer = {"error": answer}
            else:
                answer = self._draw(answer, store, bool(video) if isinstance(source, Frame) else draws)
            if isinstance(source, Frame):
                if video and store:
                    video.add(annotate(store.open(0), answer), source.time)
                # A picture for each frame would soon fill the memory or the disk.
                cells = {name: value for name, value in answer.items() if not isinstance(value, Image.Image)}
                yield source.columns | cells
            else:
                yield {"path": source if isinstance(source, str) else None} | answer

    def _draw(self, answer: Answer, store: Images, draws: bool) -> Answer:
        """Each annotation becomes a picture or, without `draws`, is left out."""
        side = LARGEST_DRAWN if store.sizes.max() > LARGEST_DRAWN else None
        return {
            name: value.drawn(store.open(0), self.classes, side) if isinstance(value, Annotation) else value
            for name, value in answer.items()
            if draws or not isinstance(value, Annotation)
        }

    def labels(self, inputs: Any) -> Iterator[Labelled | str]:
        """Each file's objects, or else what is wrong with it."""
        for source, store, answer in without_frames(self.answer(inputs, 1)):
            if store is None:
                yield f"{source}: {answer}"
                continue
            objects = next((value for value in answer.values() if isinstance(value, Boxes)), None)
            if objects is None:
                raise UserError("Only objects can be written as labels: boxes, instances or keypoints.")
            yield Labelled(str(source), tuple(store.sizes[0].tolist()), objects)


def without_frames(results: Iterable[Result]) -> Iterator[Result]:
    """Each source becomes a path, or None."""
    for source, store, result in results:
        if isinstance(source, Frame):
            raise UserError(f"{source.path} is a video, whose frames only predict's tables and --video take.")
        yield source if isinstance(source, str) else None, store, result
