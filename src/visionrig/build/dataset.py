"""From the `dataset`, `split` and `loader.cache` settings to a set that is divided into its parts."""

from dataclasses import replace

from visionrig.build.score_only import as_test_part, asks_for_no_split, with_classes_of_head
from visionrig.build.task import task_class
from visionrig.config.schema import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.config import Loading
from visionrig.data.naming import without_excluded
from visionrig.data.readers.labelled.datasets import from_datasets
from visionrig.data.splits import check_groups
from visionrig.data.stores.shrunk import with_short_side
from visionrig.data.subset import subset
from visionrig.errors import UserError
from visionrig.system.console import log


def read_whole(config: Config) -> ImageSet:
    """A reader whose files can give several kinds of target is told the one that the task learns from."""
    dataset = config.dataset
    reader = dataset.reader
    if dataset.value_range and not reader.takes("value_range"):
        raise UserError(f"dataset.value_range has no effect: {reader.target} does not take it.")
    common = {"classes": dataset.classes, "download": dataset.download, "value_range": dataset.value_range}
    data = reader.build(**common, target_kind=task_class(config).needs.targets)
    data = data if isinstance(data, ImageSet) else from_datasets(data)
    if not config.trainer.trains:
        data = as_test_part(config, data)
    return subset(data, dataset.classes, dataset.max_per_class, dataset.max_images)


def read_split(config: Config) -> ImageSet:
    data = whole = read_whole(config)
    if whole.counts["train"]:
        data = config.split.build(data=whole)
        check_groups(whole, data)
    elif config.trainer.trains:
        raise UserError(
            "The dataset has no training images. To score a model as it is, set trainer.epochs=0."
        )
    elif not asks_for_no_split(config):
        raise UserError("split has no effect: the dataset has no training images to take any from.")
    data = with_classes_of_head(config, apply_exclusions(config, data))
    return replace(apply_cache(data, config.loader), unsplit=whole.fingerprint)


def apply_exclusions(config: Config, data: ImageSet) -> ImageSet:
    return data if config.dataset.exclude is None else without_excluded(data, config.dataset.exclude)


def apply_cache(data: ImageSet, loader: Loading) -> ImageSet:
    if not loader.cached_side:
        return data
    if not data.kind.cacheable:
        raise UserError(
            f"loader.cache is for plain photos, and this set has {data.kind.name}. Shrink them in aug."
        )
    if data.in_memory:
        log.warning("loader.cache has no effect: these images are small, and kept decoded anyway")
        return data
    return with_short_side(data, loader.cached_side, loader.cache_format)
