"""One or several numbers for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from visionrig.models.averaging import mean
from visionrig.models.head import check_output
from visionrig.tasks.answers import Answer, answer_column, name_numbers
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Columns, Description, Records, Traits, means
from visionrig.viz import charts
from visionrig.viz.page import Note
from visionrig.viz.samples import Samples, Scores, constant_answer, write_score_table

_MOST_LOGGED = 8  # With more numbers than this, only numbers.csv has each one's scores.


class _OwnUnits(nn.Module):
    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean), persistent=False)
        self.std = nn.Buffer(torch.tensor(std), persistent=False)

    def forward(self, standardized: Tensor) -> Tensor:
        return standardized * self.std + self.mean

    def inverse(self, numbers: Tensor) -> Tensor:
        return (numbers - self.mean) / self.std


@dataclass(eq=False, repr=False)
class Regression(BuiltInTask):
    """The model and the loss work on numbers that have mean 0 and std 1 over the training images."""

    needs = Needs(targets="numbers", mixed_labels=True)
    traits = Traits(compares_with="numbers", has_plain_head=True)
    only_feeds_model = True

    classes: Sequence[str]  # the names of the numbers
    facts: Mapping[str, Any]
    monitor: Literal["mae", "rmse", "r2", "loss"] = "mae"

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.units = _OwnUnits(self.facts["mean"], self.facts["std"])

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        numbers = feed.data.targets[feed.data.rows("train")]
        for name, values in zip(feed.data.classes, numbers.T, strict=True):
            if not np.ptp(values.astype(np.float32)):
                raise UserError(
                    f"'{name}' is {values[0]:g} for every training image, so there is nothing to learn."
                )
        return {"mean": numbers.mean(0).tolist(), "std": numbers.std(0).tolist()}

    def _standardized(self, images: Tensor) -> Tensor:
        wanted = f"{len(self.classes)} numbers for each image (num_classes)"
        return check_output(self.model(images), (len(images), len(self.classes)), wanted)

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        outputs = self._standardized(batch.images)
        criterion = self.chosen_loss or functional.mse_loss
        errors = self.units(outputs.detach()) - batch.targets
        return {"loss": criterion(outputs, self.units.inverse(batch.targets)), "mae": errors.abs().mean()}

    def observe(self, batch: Batch, final: bool) -> Records:
        outputs = self._standardized(batch.images)
        return self._records(self.units(outputs), outputs, batch.targets)

    def assess(self, outputs: Tensor, targets: Tensor) -> Records:
        return self._records(outputs, self.units.inverse(outputs), targets)

    def _records(self, guessed: Tensor, standardized: Tensor, true: Tensor) -> Records:
        losses = (standardized - self.units.inverse(true)).square().mean(1)
        return {"loss": losses, "true": true, "guessed": guessed, **self.for_metrics(guessed, true)}

    def score(self, records: Records) -> dict[str, float]:
        """Each is the mean over the numbers. Their units may differ, so a few also get their own MAE."""
        errors = errors_by_number(records["true"], records["guessed"])
        scores = means(records, "loss") | {name: float(values.mean()) for name, values in errors.items()}
        if 1 < len(self.classes) <= _MOST_LOGGED:
            for name, mae in zip(self.classes, errors["mae"].tolist(), strict=True):
                scores[f"mae_{name}"] = mae
        return scores

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        true, guessed = records["true"], records["guessed"]
        errors = errors_by_number(true, guessed)
        columns: Scores = {"name": self.classes, **errors}
        return {
            "constant": median_answer(true),
            "numbers": write_score_table(folder / "numbers.csv", "By number", columns),
            "scatter": charts.predicted_against_true(self.classes, true.numpy(), guessed.numpy(), errors),
        }

    def tabulate(self, records: Records, samples: Samples) -> Columns:
        columns: Columns = {}
        for name, guessed, true in zip(self.classes, records["guessed"].T, records["true"].T, strict=True):
            columns[answer_column(name)] = guessed.tolist()
            columns[f"true_{name}"] = true.tolist()
        columns.setdefault("loss", records["loss"].tolist())  # One of the numbers may have that name.
        return columns

    def outputs_in(self, records: Records) -> tuple[Tensor, Tensor] | None:
        """A subclass may observe other things."""
        return (records["guessed"], records["true"]) if records.keys() >= {"guessed", "true"} else None

    def compute_outputs(self, batch: Batch) -> Tensor:
        return self.units(self._standardized(batch.images))

    def average(self, outputs: Sequence[Tensor]) -> Tensor:
        return mean(outputs)

    def format_answers(self, outputs: Tensor, top_k: int) -> list[Answer]:
        return name_numbers(outputs, self.classes)

    def exported(self) -> tuple[nn.Module, str]:
        return nn.Sequential(self.model, self.units), "numbers"


def median_answer(targets: Tensor) -> Note:
    """Of [samples, numbers]. No other constant has a smaller mean absolute error."""
    values = targets.double().numpy()
    return constant_answer("the median", "mae", float(np.abs(values - np.median(values, axis=0)).mean()))


def errors_by_number(targets: Tensor, guesses: Tensor) -> dict[str, np.ndarray]:
    """The scores of each column of two [samples, numbers] tensors, as scikit-learn gives them."""
    true = targets.double().numpy()
    errors = guesses.double().numpy() - true
    squares = np.square(errors).mean(0)
    spread = true.var(0)
    # R² is 0 for a number that does not vary, unless it is guessed exactly.
    unexplained = np.divide(squares, spread, out=np.sign(squares), where=spread > 0)
    return {"mae": np.abs(errors).mean(0), "rmse": np.sqrt(squares), "r2": 1 - unexplained}
