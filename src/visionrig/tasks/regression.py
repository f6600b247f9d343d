"""One or several numbers for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.errors import UserError
from visionrig.metrics.regression import errors_by_number
from visionrig.models.outputs import checked
from visionrig.system.spreadsheet import write_csv
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Columns, Pictures, Records, Task, means
from visionrig.viz.regression import predicted_against_true
from visionrig.viz.samples import Samples

_MOST_LOGGED = 8  # With more numbers than this, only numbers.csv has each one's scores.


class _OwnUnits(nn.Module):
    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean, self.std = (nn.Buffer(torch.tensor(each), persistent=False) for each in (mean, std))

    def forward(self, standardized: Tensor) -> Tensor:
        return standardized * self.std + self.mean

    def inverse(self, numbers: Tensor) -> Tensor:
        return (numbers - self.mean) / self.std


class Regression(Task):
    """The model and the loss work on numbers that have mean 0 and std 1 over the training images."""

    needs = Needs(targets="numbers", mixed_labels=True)
    compares_with = "numbers"

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        facts: Mapping[str, Any],
        monitor: Literal["mae", "rmse", "r2", "loss"] = "mae",
    ) -> None:
        super().__init__(model)
        self.names, self.monitor, self.units = classes, monitor, _OwnUnits(facts["mean"], facts["std"])

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        numbers = feed.data.targets[feed.data.rows("train")]
        for name, values in zip(feed.data.classes, numbers.T, strict=True):
            if not np.ptp(values.astype(np.float32)):
                raise UserError(
                    f"'{name}' is {values[0]:g} for every training image, so there is nothing to learn."
                )
        return {"mean": numbers.mean(0).tolist(), "std": numbers.std(0).tolist()}

    def outputs(self, images: Tensor) -> Tensor:
        wanted = f"{len(self.names)} numbers for each image (num_classes)"
        return checked(self.model(images), (len(images), len(self.names)), wanted)

    def trial(self, images: Tensor) -> Tensor:
        return self.outputs(images)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        outputs, loss = self.outputs(batch.images), self.chosen_loss or functional.mse_loss
        errors = self.units(outputs.detach()) - batch.targets
        return {"loss": loss(outputs, self.units.inverse(batch.targets)), "mae": errors.abs().mean()}

    def observe(self, batch: Batch, final: bool) -> Records:
        outputs, true = self.outputs(batch.images), batch.targets
        losses, guessed = (outputs - self.units.inverse(true)).square().mean(1), self.units(outputs)
        return {"loss": losses, "true": true, "guessed": guessed, **self.for_metrics(guessed, true)}

    def _by_number(self, records: Records) -> dict[str, np.ndarray]:
        return errors_by_number(records["true"].double().numpy(), records["guessed"].double().numpy())

    def score(self, records: Records) -> dict[str, float]:
        """Each is the mean over the numbers. Their units may differ, so a few also get their own MAE."""
        found = self._by_number(records)
        scores = means(records, "loss") | {name: float(each.mean()) for name, each in found.items()}
        if 1 < len(self.names) <= _MOST_LOGGED:
            scores |= {
                f"mae_{name}": each for name, each in zip(self.names, found["mae"].tolist(), strict=True)
            }
        return scores

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        columns = list(map(answer_column, self.names))
        numbers = self.units(self.outputs(batch.images)).tolist()
        return [
            {name: float(f"{each:.7g}") for name, each in zip(columns, row, strict=True)} for row in numbers
        ]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        found = self._by_number(records)
        rows = zip(self.names, *(each.tolist() for each in found.values()), strict=True)
        write_csv(folder / "numbers.csv", [("name", *found), *rows])
        true, guessed = records["true"].numpy(), records["guessed"].numpy()
        return {"scatter": predicted_against_true(self.names, true, guessed, found)}

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        columns: Columns = {}
        for name, guessed, true in zip(self.names, records["guessed"].T, records["true"].T, strict=True):
            columns |= {answer_column(name): guessed.tolist(), f"true_{name}": true.tolist()}
        return {**columns, "loss": records["loss"].tolist(), **columns}

    def exported(self) -> tuple[nn.Module, str]:
        return nn.Sequential(self.model, self.units), "numbers"


def answer_column(name: str) -> str:
    """`predict` has columns of its own, which a number's name must not take."""
    return f"predicted_{name}" if name in ("path", "error") else name
