"""Squeezing an image through a few numbers, and drawing it again from them."""

from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from visionrig.data.loading.batch import Batch, to_pictures
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError
from visionrig.models.outputs import checked
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Pictures, Records, Task, means
from visionrig.viz.sheets import contact_sheet

_SHOWN = 16
_LEAST_ERROR = 1e-10  # A perfect image then has 100 dB, and not an infinite PSNR.


class Autoencoding(Task):
    """Errors are those of pixels from 0 to 1, whatever the normalisation of the model's input.

    The model returns its pixels, its code, and the code's log-variance or None.
    """

    needs = Needs(targets=None, known_classes=False)
    compares_with = "numbers"
    monitor = "loss"
    higher_is_better = False
    can_resize = False

    def __init__(self, model: nn.Module, beta: NonNegativeFloat = 0.1) -> None:
        super().__init__(model)
        self.beta = beta

    def trial(self, images: Tensor) -> Tensor:
        if not isinstance(output := self.model(images), tuple):
            raise UserError(
                "An autoencoder returns pixels, a code and a variance, as model=autoencoder does."
            )
        return checked(output[0], tuple(images.shape), "an image like the one that it is given")

    def stream(self, feed: Feed) -> Stream:
        if not len(unlabelled := feed.data.rows("unlabelled")):
            return feed.training()
        return feed.without_labels().training(np.concatenate([feed.data.rows("train"), unlabelled]))

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        _, pixels, errors = self._reconstruct(batch)
        values = {name: each.mean() for name, each in errors.items()}
        if self.chosen_loss:
            penalty = values.get("kl", 0.0) * (self.beta / pixels[0].numel())
            values["loss"] = self.chosen_loss(pixels, batch.pixels) + penalty
        return values

    def _reconstruct(self, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The codes, the pixels, and each image's errors."""
        pixels, mean, log_variance = self.model(batch.images)
        error = (pixels - batch.pixels).square().mean((1, 2, 3))
        if log_variance is None:
            return mean, pixels, {"loss": error, "mse": error}
        kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return mean, pixels, {"loss": error + kl * (self.beta / pixels[0].numel()), "mse": error, "kl": kl}

    def observe(self, batch: Batch, final: bool) -> Records:
        _, pixels, errors = self._reconstruct(batch)
        return {**errors, "psnr": psnr(errors["mse"]), **self.for_metrics(pixels, batch.pixels)}

    def score(self, records: Records) -> dict[str, float]:
        return means(records, *records)

    def predict(self, batch: Batch, top_k: int) -> list[Answer]:
        codes, pixels, errors = self._reconstruct(batch)
        columns = (
            errors["mse"].tolist(),
            psnr(errors["mse"]).tolist(),
            to_pictures(pixels),
            codes.cpu().numpy(),
        )
        names = "mse", "psnr", "reconstruction", "code"
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def describe(self, folder: Path, records: Records, loader: Loader) -> Pictures:
        batch = next(loader.only(loader.some_rows(_SHOWN)).batches())
        images, captions = [], []
        for original, answer in zip(batch.pictures(), self.predict(batch, 1), strict=True):
            images += [original, answer["reconstruction"]]
            captions += ["original", f"{answer['psnr']:.1f} dB"]
        return {"reconstructions": contact_sheet(images, captions, title="Images and their reconstructions")}

    def embeddings_of(self, batch: Batch) -> Tensor:
        return self._reconstruct(batch)[0]

    def exported(self) -> tuple[nn.Module, str]:
        return _Pixels(self.model), "pixels"


class _Pixels(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)[0]


def psnr(error: Tensor) -> Tensor:
    return -10 * error.clamp(min=_LEAST_ERROR).log10()
