"""The train and eval pipelines of a config, and a trial of them on the set's most awkward images."""

import numpy as np

from visionrig.assembly.steps import build_steps, views_of
from visionrig.augment import Normalize
from visionrig.augment.pipeline import Pipeline, plan
from visionrig.config.tree import Config
from visionrig.data.annotated import loader_class
from visionrig.data.imageset import ImageSet
from visionrig.randomness import Draws


def build_pipelines(aug: Config, section: str, data: ImageSet, reference: bool) -> dict[str, Pipeline]:
    """By view; the main one has no name. Evaluation has only the views that define steps for it."""
    annotated = data.targets is not None
    return {
        view: plan(
            build_steps(aug, section, view, annotated),
            Normalize(0, 1),  # until the statistics are decided, which takes the channels that the steps give
            build_steps(aug, "after_norm", view) if section == "train" else {},
            in_memory=data.in_memory,
            annotated=annotated,
            reference=reference,
        )
        for view, node in views_of(aug).items()
        if section == "train" or section in node
    }


def output_shape(pipeline: Pipeline, data: ImageSet, channels: int) -> tuple[int, int, int]:
    """(C, H, W) after the pipeline. A step that cannot take some image of the set is refused here."""
    used = np.concatenate(list(data.parts.values()))
    heights, widths = data.images.sizes[used].T
    ratios = heights / widths
    rows = np.unique(used[[heights.argmin(), widths.argmin(), ratios.argmin(), ratios.argmax(), -1]])
    batch = next(
        loader_class(data)(data, rows, [(0, len(rows))], pipeline, channels, Draws.of("trial")).batches()
    )
    return batch.images.shape[1], batch.images.shape[2], batch.images.shape[3]
