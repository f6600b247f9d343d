"""Settings that are each valid, but that do not go with this data."""

from collections.abc import Collection

import numpy as np
from torchvision.transforms import v2

from visionrig.augment.operations import takes_any_size
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.feed import Feed
from visionrig.data.targets.boxes import BOXES
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError, some
from visionrig.system.console import log

_FLIPS = v2.RandomHorizontalFlip | v2.RandomVerticalFlip
MIRRORED = "{} flips digits or letters, which changes what they are."
_LEAST_KEPT, _MANY = 0.4, 0.05  # of an image, and of the images


def check_data_fits(config: Config, feed: Feed) -> None:
    if not config.trainer.trains:
        if not feed.data.counts["val"] + feed.data.counts["test"] and not feed.sets:
            raise UserError(
                "trainer.epochs=0 only scores, and the split leaves no validation or test images."
            )
        return
    if config.trainer.patience and not feed.data.counts["val"]:
        raise UserError("trainer.patience needs validation images, and split=none leaves none.")
    flips = [
        key
        for own in (feed, *feed.sets.values())
        for pipeline in (own.train_pipeline, *own.train_views.values())
        for key, step in pipeline.steps.items()
        if isinstance(step, _FLIPS) and step.p > 0 and not own.data.mirror_safe
    ]
    if flips:
        log.warning(f"{MIRRORED.format(flips[0])} aug=shift has no flip.")
    is_detr = config.model.target.endswith(".from_transformers") and feed.data.kind == BOXES
    if is_detr and config.trainer.clip_norm is None:
        log.warning("model=transformers learns badly without its own recipe. Add experiment=detr.")
    sides = feed.data.kind.sides(feed.data)
    if sides.matter:
        how = f"is left out, because {sides.doubt}" if sides.doubt else "swaps the names of left and right"
        log.info(f"aug: any mirror {how}")
    has_more = feed.sets or len(feed.data.rows("unlabelled"))  # Those may set the length of an epoch.
    size = config.loader.batch_size
    count = feed.as_learnt.data.counts["train"]
    if size > count and not has_more:
        log.warning(
            f"loader.batch_size={size} is more than the {count:,} training images, so an epoch is a single "
            "step. Lower it, or raise trainer.epochs."
        )
    _warn_of_narrow_crops(feed)


def refuse_doubtful_classes(request: Request, data: ImageSet) -> None:
    """A stored run has been made with its task, whether or not its command named that."""
    is_named = "task" in request.overridden or "task._target_" in request.overridden
    is_chosen = is_named or request.choices.get("task") != "classification"
    if data.doubt and not is_chosen and not request.origin:
        raise UserError(f"{data.doubt} If each label is a class, add task=classification.")


def _warn_of_narrow_crops(feed: Feed) -> None:
    """Resizing the short side and taking the centre leaves little of a long strip."""
    steps = list(feed.eval_pipeline.steps.values())
    _, height, width = feed.eval_shape
    keeps_aspect = any(isinstance(step, v2.Resize) and np.size(step.size) == 1 for step in steps)
    if not keeps_aspect or not any(isinstance(step, v2.CenterCrop) for step in steps):
        return
    rows = feed.data.rows("train")
    sizes = feed.data.images.sizes[rows]
    kept = height * width / (sizes.prod(1) / sizes.min(1) ** 2 * min(height, width) ** 2)
    narrow = kept < _LEAST_KEPT
    if narrow.mean() >= _MANY:
        log.warning(
            f"The centre crop keeps only about {np.median(kept[narrow]):.0%} of each of "
            f"{narrow.sum():,} long images, such as {some(map(feed.data.name, rows[narrow][:3]))}. "
            "aug=letterbox pads them instead, and image_size=[HEIGHT,WIDTH] can follow their shape."
        )


def warn_of_missing_classes(data: ImageSet) -> None:
    has_hidden_groups = data.groups is not None and not data.group_names
    if data.kind not in (LABELS, LABEL_SETS) or has_hidden_groups or not data.counts["val"]:
        return
    trained = set(data.kind.classes_in(data, data.rows("train")).tolist())
    validated = set(data.kind.classes_in(data, data.rows("val")).tolist())
    if data.group_names and validated - trained:
        untrained = [data.classes[label] for label in sorted(validated - trained)]
        log.warning(f"No training image is of: {some(untrained, 5)}. Another split.seed may keep some.")
    if unseen := [data.classes[label] for label in sorted(trained - validated)]:
        log.warning(f"No validation image is of: {some(unseen, 5)}. split=holdout split.size=… takes more.")


def warn_of_idle_overrides(overridden: Collection[str], config: Config, feed: Feed) -> None:
    keeps_sizes = any(map(takes_any_size, feed.train_pipeline.steps.values()))
    is_unused = "image_size" in overridden and not config.refers_to("image_size")
    size = tuple(np.resize(config.image_size, 2))
    if is_unused and keeps_sizes:
        log.warning("image_size has no effect: these aug steps keep each image's own size")
    elif is_unused and not config.tile_scale and size not in (feed.shape[1:], feed.eval_shape[1:]):
        log.warning("image_size has no effect: these aug steps have a size of their own")
    for key in ("interpolation", "crop_fraction"):
        if key in overridden and not config.refers_to(key):
            log.warning(f"{key} has no effect: no aug step uses it, and the images need no resizing")
    if "loader.workers" in overridden and config.loader.workers and not feed.train_pipeline.is_per_image:
        log.warning("loader.workers has no effect on training: the batched path needs no workers")
