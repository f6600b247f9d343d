"""The train and eval pipelines of a config, and a trial of them on the set's most awkward images."""

import numpy as np

from visionrig.assembly.steps import build_steps
from visionrig.augment import Normalize
from visionrig.augment.pipeline import Pipeline, plan
from visionrig.config.tree import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.loader import Loader
from visionrig.randomness import Draws


def build_pipeline(
    aug: Config, section: str, normalize: Normalize, *, in_memory: bool, reference: bool
) -> Pipeline:
    after_norm = build_steps(aug, "after_norm") if section == "train" else {}
    return plan(build_steps(aug, section), normalize, after_norm, in_memory=in_memory, reference=reference)


def output_shape(pipeline: Pipeline, data: ImageSet, channels: int) -> tuple[int, int, int]:
    """(C, H, W) after the pipeline. A step that cannot take some image of the set is refused here."""
    used = np.concatenate(list(data.parts.values()))
    heights, widths = data.images.sizes[used].T
    ratios = heights / widths
    rows = np.unique(used[[heights.argmin(), widths.argmin(), ratios.argmin(), ratios.argmax(), -1]])
    batch = next(Loader(data, rows, [(0, len(rows))], pipeline, channels, Draws.of("trial")).batches())
    return batch.images.shape[1], batch.images.shape[2], batch.images.shape[3]
