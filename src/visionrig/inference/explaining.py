"""Where in an image a run's model has found its answer, drawn over the original."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from visionrig.augment.placement import Placement, corners
from visionrig.build.steps import build_steps
from visionrig.data.loading.batch import Batch
from visionrig.errors import UserError, suggest
from visionrig.inference.predictor import Predictor
from visionrig.models.activation_maps import activation_map
from visionrig.tasks.answers import Answer

_OPACITY, _UNSEEN = 0.65, 0.35  # of the colour at the peak, and the brightness of what the crop leaves out


@dataclass(frozen=True)
class Explainer:
    predictor: Predictor
    label: str | None = None  # by default, each image's own answer
    layer: str | None = None

    def __post_init__(self) -> None:
        task = self.predictor.task
        classes = self.predictor.classes
        if not task.traits.has_plain_head:
            raise UserError(
                f"explain is for labels, tags and numbers, and this is a {type(task).__name__} run. "
                "visionrig predict draws masks, boxes and densities."
            )
        if self.label is not None and self.label not in classes:
            raise UserError(f"--label: the run has no class '{self.label}'. {suggest(self.label, classes)}")

    def rows(self, inputs: object) -> Iterator[Answer]:
        """`x` and `y` are those of the peak, in the original's pixels. A bad file has an `error`."""
        for path, image, result in self.predictor.map_images(inputs, self._maps):
            if image is None:
                yield {"path": path, "error": result}
                continue
            original = image.open(0)
            label, evidence, layer, shape = result
            place = self._placement(original, shape)
            smooth = v2.functional.resize(evidence[None], list(shape), v2.InterpolationMode.BICUBIC)
            planes = torch.cat([smooth - smooth.min(), torch.ones_like(smooth)])
            heat, seen = place.planes_back(planes).numpy()
            y, x = np.unravel_index(heat.argmax(), heat.shape)
            picture = _overlay(original, (heat + float(smooth.min())).clip(min=0), seen)
            yield {"path": path, "label": label, "x": int(x), "y": int(y), "layer": layer, "map": picture}

    def _maps(self, batch: Batch) -> Iterator[tuple[str, Tensor, str, Sequence[int]]]:
        classes = list(self.predictor.classes)
        chosen = []

        def target(outputs: Tensor) -> Tensor:
            chosen.append(int(outputs.argmax()) if self.label is None else classes.index(self.label))
            # A softmax is blind to whatever raises all classes alike.
            return outputs[chosen[-1]] - outputs.mean() * self.predictor.task.traits.is_classifier

        for image in batch.images:
            evidence, layer = activation_map(self.predictor.model, image, target, self.layer)
            yield classes[chosen[-1]], evidence.cpu(), layer, image.shape[1:]

    def _placement(self, original: Image.Image, shape: Sequence[int]) -> Placement:
        """The corners go through the eval steps. Any step that cannot take them is taken to move nothing."""
        size = original.height, original.width
        moved = Image.new(original.mode, original.size), corners(size)
        aug = self.predictor.only_member.preprocessing.config_for(size).aug
        with self.predictor.own_code():
            for step in build_steps(aug, "eval").values():
                moved = step(*moved) if isinstance(step, v2.Transform) else moved
        stretch = np.divide(shape[::-1], moved[0].size)
        return Placement(size, (shape[0], shape[1]), (moved[1]["corners"].numpy() * stretch).ravel())


def _overlay(original: Image.Image, heat: np.ndarray, seen: np.ndarray) -> Image.Image:
    from matplotlib import colormaps

    levels = _mask(heat / max(float(heat.max()), 1e-12))
    shares = np.linspace(0, 1, 256)  # Colours and opacities are looked up by level, which is quick.
    opacity = levels.point(np.rint(255 * _OPACITY * np.sqrt(shares)).tolist())
    levels.putpalette(colormaps["turbo"](0.15 + 0.8 * shares, bytes=True)[:, :3].tobytes())
    picture = Image.composite(levels.convert("RGB"), original.convert("RGB"), opacity)
    unseen = original.convert("RGB").point(lambda value: value * _UNSEEN)
    return Image.composite(picture, unseen, _mask(seen))


def _mask(shares: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(shares.clip(0, 1) * 255).astype(np.uint8))
