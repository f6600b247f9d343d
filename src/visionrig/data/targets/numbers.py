"""One or several numbers for each image, as a row of `ImageSet.targets`. `classes` has their names."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from visionrig.data.targets.kind import TargetKind
from visionrig.errors import UserError

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet


class Numbers(TargetKind):
    has_classes = False

    def collate(self, data: "ImageSet", rows: np.ndarray) -> Tensor:
        return torch.from_numpy(data.targets[rows]).float()

    def caption(self, data: "ImageSet", row: int) -> str:
        pairs = zip(data.classes, data.targets[row], strict=True)
        return ", ".join(f"{name} {value:.4g}" for name, value in pairs)

    def essence(self, data: "ImageSet", row: int) -> str:
        return repr(sorted(zip(data.classes, data.targets[row].tolist(), strict=True)))

    def classes_in(self, data: "ImageSet", rows: np.ndarray) -> np.ndarray:
        return np.tile(np.arange(len(data.classes)), len(rows))

    def renumbered(self, data: "ImageSet", table: np.ndarray, count: int) -> "ImageSet":
        if (found := np.count_nonzero(table >= 0)) < count:
            raise UserError(
                f"The set has only {found} of the run's {count} columns. See dataset.label_column."
            )
        columns = [table.tolist().index(column) for column in range(count)]
        return replace(data, targets=data.targets[:, columns])


NUMBERS = Numbers("numbers")
