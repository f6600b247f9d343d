"""What the rest of visionrig asks of a kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from PIL import Image

from visionrig.data.targets.sides import Mirroring
from visionrig.errors import UserError

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet

# The option of `task` that is the usual one for each kind of target.
TASK_FOR = {
    "labels": "classification",
    "label sets": "multilabel",
    "numbers": "regression",
    "masks": "segmentation",
    "boxes": "detection",
    "instances": "instances",
    "keypoints": "keypoints",
    "points": "counting",
    "questions": "vqa",
    "no labels": "autoencoder",
}


@dataclass(frozen=True)
class TargetKind(ABC):
    """Says how one kind of target is batched, shown, counted and cut down to some classes.

    A target that stays as it is when the image is cropped or flipped subclasses this class, as `Labels` does.
    The defaults suit an array in `ImageSet.targets` that has no classes. A target that lies in the image is
    an `Annotation` instead (see spatial.py).
    """

    name: str

    spatial: ClassVar[bool] = False  # whether the targets go through the aug steps with their image
    single_label: ClassVar[bool] = False  # whether `ImageSet.labels` holds each sample's class
    has_classes: ClassVar[bool] = True  # if not, `ImageSet.classes` names the numbers of a target
    needs_room: ClassVar[bool] = False  # whether a contact sheet should show its images large
    cacheable: ClassVar[bool] = True  # whether `loader.cache` may keep a shrunk image for each row

    def collate(self, data: "ImageSet", rows: np.ndarray) -> Any:
        """These rows' targets, as `Batch.targets` holds them. It must be a tensor unless they are spatial."""
        return torch.from_numpy(data.targets[rows])

    @abstractmethod
    def caption(self, data: "ImageSet", row: int) -> str:
        """The text below the image on a contact sheet."""

    def essence(self, data: "ImageSet", row: int) -> str:
        """Text that is the same for two rows, of any sets, only if they have the same target."""
        return self.caption(data, row)

    def classes_in(self, data: "ImageSet", rows: np.ndarray) -> np.ndarray:
        """Class numbers, each once for every one of these images that shows the class."""
        return data.labels[rows]

    def renumbered(self, data: "ImageSet", table: np.ndarray, count: int) -> "ImageSet":
        """With class number `n` replaced by `table[n]`, of `count`. A negative entry drops its class."""
        raise UserError(f"A set of {self.name} has no classes to choose from.")

    def sides(self, data: "ImageSet") -> Mirroring:
        return Mirroring()

    def picture(self, data: "ImageSet", row: int, side: int) -> Image.Image:
        """The original image for a contact sheet, with its target drawn on it if it can be."""
        return data.thumbnail(row)


@dataclass(frozen=True)
class LazyColumn:
    """A column of a set whose entries are too large to keep, and so are made when they are asked for."""

    make: Callable[[Any], Any]
    sources: Any  # what `make` takes, indexed by row

    def __getitem__(self, row: Any) -> Any:
        return self.make(self.sources[row])
