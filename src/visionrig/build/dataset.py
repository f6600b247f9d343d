"""From the `dataset`, `split` and `loader.cache` settings to a set that is divided into its parts."""

from dataclasses import replace

from visionrig.build.as_given import with_stated_norm
from visionrig.build.rasters import with_bands, with_range
from visionrig.build.score_only import as_test_part, asks_for_no_split, with_classes_of_head
from visionrig.build.task import task_class
from visionrig.config.groups import SplitConfig
from visionrig.config.paths import with_absolute_paths
from visionrig.config.schema import Config, naming_set
from visionrig.data.copies.leaks import apart_from_each_other, grouped_by, with_families, without_leaks
from visionrig.data.hashes import with_hashes
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.config import Loading
from visionrig.data.naming import without_excluded
from visionrig.data.readers.own.datasets import from_datasets
from visionrig.data.splits import check_groups
from visionrig.data.stores.rasters import is_given
from visionrig.data.stores.shrunk import with_short_side
from visionrig.data.subset import subset
from visionrig.data.targets.labels import LABELS, NO_LABELS
from visionrig.errors import UserError
from visionrig.randomness import seeded_by
from visionrig.system.console import log


def read_whole(config: Config) -> ImageSet:
    """A reader whose files can give several kinds of target is told the one that the task learns from."""
    dataset = config.dataset
    reader = dataset.reader
    # Chosen bands are rasters whatever they hold. To a reader, that is all that a range for each band says.
    value_range = [[0, 1]] if dataset.bands and dataset.value_range == "auto" else dataset.value_range
    common = {"classes": dataset.classes, "download": dataset.download, "value_range": value_range}
    wanted = task_class(config).needs.targets
    with seeded_by("dataset"):  # It may divide its images at random, and must do so alike in every run.
        data = reader.build(**common, target_kind=wanted)
    data = data if isinstance(data, ImageSet) else from_datasets(data, value_range, wanted)
    data = with_bands(data, dataset)
    if not config.trainer.trains:
        data = as_test_part(config, data)
    return subset(data, dataset.classes, dataset.max_per_class, dataset.max_images)


def read_split(config: Config) -> ImageSet:
    data = whole = with_hashes(read_whole(config))
    if whole.counts["train"]:
        data = divide(whole, config.split)
    elif config.trainer.trains:
        raise UserError(
            "The dataset has no training images. To score a model as it is, set trainer.epochs=0."
        )
    elif not asks_for_no_split(config):
        raise UserError("split has no effect: the dataset has no training images to take any from.")
    _refuse_random_scoring(data)
    data = with_classes_of_head(config, apply_exclusions(config, data))
    return replace(finish_images(config, data), unsplit=whole.fingerprint)


def _refuse_random_scoring(data: ImageSet) -> None:
    for part in ("val", "test"):
        if data.random_rows is not None and data.random_rows[data.rows(part)].any():
            raise UserError(
                f"The {part} images would be augmented at random by the dataset, and so would their scores. "
                f"Give it a {part} part without that, or move its random steps to aug.train"
                f"{', or train without validation by split=none' if part == 'val' else ''}."
            )


def read_sets(config: Config) -> dict[str, ImageSet]:
    """By name, each further set, and under "" the run's own."""
    sets = {"": read_split(config)}
    for name in config.set_names:
        with naming_set(name):
            sets[name] = found = read_split(with_absolute_paths(config.of_set(name)))
            if found.kind not in (sets[""].kind, LABELS, NO_LABELS):
                raise UserError(f"It has {found.kind.name}, and the run's dataset has {sets[''].kind.name}.")
    return apart_from_each_other(sets)


def divide(data: ImageSet, split: SplitConfig) -> ImageSet:
    if split.group_by is not None:
        data = grouped_by(data, split.group_by)
    if split.copies == "separate":
        data = with_families(data)
    divided = split.divider.build(data=data)
    check_groups(data, divided)
    return without_leaks(divided)


def apply_exclusions(config: Config, data: ImageSet) -> ImageSet:
    return data if config.dataset.exclude is None else without_excluded(data, config.dataset.exclude)


def finish_images(config: Config, data: ImageSet) -> ImageSet:
    """This follows the split, which must not depend on a range that the split itself decides."""
    value_range = config.dataset.value_range
    data = with_range(with_stated_norm(config, data), value_range)
    return apply_cache(data, config.loader, is_given(value_range))


def apply_cache(data: ImageSet, loader: Loading, has_given_range: bool = False) -> ImageSet:
    """Deep grey or RGB images are cached as bytes, if the user has said which values those stand for."""
    if not loader.cached_side:
        return data
    if data.is_random:
        raise UserError(
            "loader.cache would keep one draw of each image, which the dataset augments by itself."
        )
    fits_bytes = not data.has_rasters or (has_given_range and data.images.channels in (1, 3))
    if not data.kind.cacheable or not fits_bytes:
        what = "deep images or bands" if data.has_rasters else data.kind.name
        raise UserError(f"loader.cache is for plain photos, and this set has {what}. Shrink them in aug.")
    if data.in_memory:
        log.warning("loader.cache has no effect: these images are small, and kept decoded anyway")
        return data
    return with_short_side(data, loader.cached_side, loader.cache_format)
