"""Squeezing an image through a few numbers, and drawing it again from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from visionrig.data.loading.batch import Batch, to_pictures
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import UserError
from visionrig.models.head import check_output
from visionrig.models.layers import Computed
from visionrig.tasks.answers import Answer
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import BuiltInTask, Description, Records, Traits, means
from visionrig.viz.sheets import contact_sheet

_SHOWN = 16
_LEAST_ERROR = 1e-10  # A perfect image then has 100 dB, and not an infinite PSNR.


@dataclass(eq=False, repr=False)
class Autoencoding(BuiltInTask):
    """Errors are those of pixels from 0 to 1, whatever the normalisation of the model's input.

    The model returns its pixels, its code, and the code's log-variance or None.
    """

    needs = Needs(targets=None, known_classes=False)
    traits = Traits(compares_with="numbers")
    monitor = "loss"
    higher_is_better = False
    can_resize = False

    beta: NonNegativeFloat = 0.1

    def stream(self, feed: Feed) -> Stream:
        unlabelled = feed.data.rows("unlabelled")
        if not len(unlabelled):
            return feed.training()
        return feed.without_labels().training(np.concatenate([feed.data.rows("train"), unlabelled]))

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        _, pixels, errors = self.compute_outputs(batch)
        values = {name: per_image.mean() for name, per_image in errors.items()}
        if self.chosen_loss:
            penalty = values.get("kl", 0.0) * (self.beta / pixels[0].numel())
            values["loss"] = self.chosen_loss(pixels, batch.pixels) + penalty
        return values

    def observe(self, batch: Batch, final: bool) -> Records:
        _, pixels, errors = self.compute_outputs(batch)
        return {**errors, "psnr": psnr(errors["mse"]), **self.for_metrics(pixels, batch.pixels)}

    def score(self, records: Records) -> dict[str, float]:
        return means(records, *records)

    def describe(self, folder: Path, records: Records, loader: Loader) -> Description:
        batch = next(loader.only(loader.some_rows(_SHOWN)).batches())
        images, captions = [], []
        for original, answer in zip(batch.pictures(), self.predict(batch, 1), strict=True):
            images += [original, answer["reconstruction"]]
            captions += ["original", f"{answer['psnr']:.1f} dB"]
        return {"reconstructions": contact_sheet(images, captions, title="Images and their reconstructions")}

    def compute_outputs(self, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The codes, the pixels, and each image's errors."""
        output = self.model(batch.images)
        if not isinstance(output, tuple):
            raise UserError(
                "An autoencoder returns pixels, a code and a variance, as model=autoencoder does."
            )
        pixels, code, log_variance = output
        check_output(pixels, tuple(batch.images.shape), "an image like the one that it is given")
        error = (pixels - batch.pixels).square().mean((1, 2, 3))
        if log_variance is None:
            return code, pixels, {"loss": error, "mse": error}
        kl = (code.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return code, pixels, {"loss": error + kl * (self.beta / pixels[0].numel()), "mse": error, "kl": kl}

    def format_answers(self, outputs: tuple[Tensor, Tensor, dict[str, Tensor]], top_k: int) -> list[Answer]:
        codes, pixels, errors = outputs
        images = zip(errors["mse"].cpu(), to_pictures(pixels), codes.cpu().numpy(), strict=True)
        return [
            {"mse": float(error), "psnr": float(psnr(error)), "reconstruction": picture, "code": code}
            for error, picture, code in images
        ]

    def embeddings_of(self, batch: Batch) -> Tensor:
        return self.compute_outputs(batch)[0]

    def exported(self) -> tuple[nn.Module, str]:
        return Computed(self.model, lambda model, images: model(images)[0]), "pixels"


def psnr(error: Tensor) -> Tensor:
    return -10 * error.clamp(min=_LEAST_ERROR).log10()
