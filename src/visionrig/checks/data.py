"""Settings that are each valid, but that do not go with this data or this task."""

from collections.abc import Collection

import numpy as np
from torchvision.transforms import v2

from visionrig.augment.operations import takes_any_size
from visionrig.callbacks import Callback, Unfreeze
from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.errors import UserError, some
from visionrig.system.console import log
from visionrig.tasks.linear_probe import LinearProbe
from visionrig.tasks.task import Task

_FLIPS = v2.RandomHorizontalFlip | v2.RandomVerticalFlip
_MIRRORED = "{} flips digits or letters, which changes what they are."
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
        for each in (feed, *feed.sets.values())
        for pipeline in (each.train_pipeline, *each.train_views.values())
        for key, step in pipeline.steps.items()
        if isinstance(step, _FLIPS) and step.p > 0 and not each.data.mirror_safe
    ]
    if flips:
        log.warning(f"{_MIRRORED.format(flips[0])} aug=shift has no flip.")
    has_more = feed.sets or len(feed.data.rows("unlabelled"))  # Those may set the length of an epoch.
    if (size := config.loader.batch_size) > (count := feed.data.counts["train"]) and not has_more:
        log.warning(
            f"loader.batch_size={size} is more than the {count:,} training images, so an epoch is a single "
            "step. Lower it, or raise trainer.epochs."
        )
    _warn_of_narrow_crops(feed)


def _warn_of_narrow_crops(feed: Feed) -> None:
    """Resizing the short side and taking the centre leaves little of a long strip."""
    steps, (_, height, width) = list(feed.eval_pipeline.steps.values()), feed.eval_shape
    keeps_aspect = any(isinstance(each, v2.Resize) and np.size(each.size) == 1 for each in steps)
    if keeps_aspect and any(isinstance(each, v2.CenterCrop) for each in steps):
        rows = feed.data.rows("train")
        sizes = feed.data.images.sizes[rows]
        kept = height * width / (sizes.prod(1) / sizes.min(1) ** 2 * min(height, width) ** 2)
        if (narrow := kept < _LEAST_KEPT).mean() >= _MANY:
            log.warning(
                f"The centre crop keeps only about {np.median(kept[narrow]):.0%} of each of "
                f"{narrow.sum():,} long images, such as {some(map(feed.data.name, rows[narrow][:3]))}. "
                "aug=letterbox pads them instead, and image_size=[HEIGHT,WIDTH] can follow their shape."
            )


def check_task_fits(task: Task, config: Config, feed: Feed, callbacks: Collection[Callback]) -> None:
    if isinstance(task, LinearProbe) and any(isinstance(each, Unfreeze) for each in callbacks):
        raise UserError("callbacks=unfreeze cannot train a linear probe's backbone. Use task=classification.")
    if config.trainer.patience and task.keeps_last:
        raise UserError(f"trainer.patience has no effect: {type(task).__name__} keeps its last weights.")
    if config.trainer.ema and not task.can_average:
        raise UserError(f"trainer.ema would blur the earlier weights that {type(task).__name__} keeps.")
    mirror_safe = all(each.data.mirror_safe for each in (feed, *feed.sets.values()))
    if "flip" in str(getattr(task, "tta", "")) and not mirror_safe:
        log.warning(_MIRRORED.format("task.tta"))


def warn_of_idle_overrides(overridden: Collection[str], config: Config, feed: Feed) -> None:
    keeps_sizes = any(map(takes_any_size, feed.train_pipeline.steps.values()))
    if "image_size" in overridden and keeps_sizes and not config.refers_to("image_size"):
        log.warning("image_size has no effect: these aug steps keep each image's own size")
    for key in ("interpolation", "crop_fraction"):
        if key in overridden and not config.refers_to(key):
            log.warning(f"{key} has no effect: no aug step uses it, and the images need no resizing")
    if "loader.workers" in overridden and config.loader.workers and not feed.train_pipeline.reason:
        log.warning("loader.workers has no effect on training: the batched path needs no workers")
