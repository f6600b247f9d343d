"""From the `dataset`, `split` and `loader.cache` settings to a set that is divided into its parts."""

from dataclasses import replace

from visionrig.build.task import task_class
from visionrig.config.schema import Config
from visionrig.console import log
from visionrig.data.groups import check_groups
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.config import LoaderConfig
from visionrig.data.readers.datasets import from_datasets
from visionrig.data.stores.shrunk import with_short_side
from visionrig.data.subset import subset
from visionrig.errors import UserError


def read_whole(config: Config) -> ImageSet:
    """A reader whose files can give several kinds of target is told the one that the task learns from."""
    dataset, reader = config.dataset, config.dataset.reader
    if dataset.value_range and not reader.takes("value_range"):
        raise UserError(f"dataset.value_range has no effect: {reader.target} does not take it.")
    common = {"classes": dataset.classes, "download": dataset.download, "value_range": dataset.value_range}
    if reader.is_stock:
        common["legacy"] = dataset.legacy
    data = reader.build(**common, target_kind=task_class(config).needs.targets)
    data = data if isinstance(data, ImageSet) else from_datasets(data)
    data = subset(data, dataset.classes, dataset.max_per_class, dataset.max_images)
    if not len(data.rows("train")):
        raise UserError("The dataset has no training images.")
    return data


def read_split(config: Config) -> ImageSet:
    whole = read_whole(config)
    check_groups(whole, data := config.split.build(data=whole))
    return replace(cached(data, config.loader), unsplit=whole.fingerprint)


def cached(data: ImageSet, loader: LoaderConfig) -> ImageSet:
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
