"""From a config's data to a feed: each set is read, split, and given its preprocessing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.build.as_given import how_normalized, sizes_of_dataset
from visionrig.build.auto import (
    decide_input,
    decide_norm,
    decide_range,
    expected_input,
    fit_to_size,
    read_earlier,
)
from visionrig.build.dataset import apply_exclusions, finish_images, read_sets, read_whole
from visionrig.build.preprocessing import Preprocessing, Shape, output_shape, takes_tiles, tiles_of
from visionrig.build.rasters import with_earlier_range
from visionrig.build.tiles import decide_tiles
from visionrig.checks.data import warn_of_missing_classes
from visionrig.config.groups import MAIN_VIEW, Section
from visionrig.config.paths import with_absolute_paths
from visionrig.config.schema import Config, naming_set
from visionrig.data.copies.leaks import describe_left_out
from visionrig.data.hashes import with_hashes
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.feed import Feed
from visionrig.data.stores.decode import LARGE
from visionrig.data.training_tiles import cut_training_tiles
from visionrig.errors import UserError, some
from visionrig.models.pretrained import ExpectedInput
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log


def build_feed(config: Config) -> tuple[Config, Feed, dict[str, Any]]:
    """The config with its preprocessing decided, the feed, and what result.json keeps under `input`."""
    config = with_absolute_paths(config)
    weights = expected_input(config)
    config, sets = _read_as_earlier(config) if _has_earlier_run(config) else (config, read_sets(config))
    for name, found in sets.items():
        _describe(found, f"sets.{name}" if name else "data")
    data = sets.pop("")
    asked = decide_input(decide_tiles(config, data, weights), [data, *sets.values()], weights)
    main, feed = _prepare(asked, data, weights)
    config = main.config
    records = {}
    feeds = {}
    for name, extra in sets.items():
        log.info(f"for sets.{name}:")
        # A further set shares the run's statistics, but the steps must be fitted to its own sizes.
        own = with_absolute_paths(config.updated(aug=asked.aug).of_set(name))
        with naming_set(name):
            preprocessing, feeds[name] = _prepare(own, extra, weights)
            if feeds[name].shape != feed.shape:
                raise UserError(f"aug gives images of {feeds[name].shape}, but the run's are {feed.shape}.")
        config = config.with_set(name, preprocessing.config)
        records[name] = preprocessing.record()
    return config, replace(feed, sets=feeds), main.record() | {"sets": records}


def _has_earlier_run(config: Config) -> bool:
    """A stored config has nothing left to decide, and its `init_from` may be gone."""
    is_open = "auto" in (config.dataset.value_range, config.tile_scale)
    return is_open and config.init_from is not None and bool(RunFolder.holding(Path(config.init_from)))


def _read_as_earlier(config: Config) -> tuple[Config, dict[str, ImageSet]]:
    """The starting weights get the bands, the range and the scale that they know."""
    earlier = read_earlier(config)
    if earlier.dataset.bands and not config.dataset.bands and config.dataset.value_range:
        log.info(f"input: dataset.bands={earlier.dataset.bands} from the run in init_from")
        config = config.updated(dataset=replace(config.dataset, bands=earlier.dataset.bands))
    if earlier.tile_scale and config.tile_scale == "auto" and takes_tiles(config):
        log.info(f"input: tile_scale={earlier.tile_scale} from the run in init_from")
        config = config.updated(tile_scale=earlier.tile_scale)
    sets = read_sets(config)
    if config.dataset.value_range == "auto" and earlier.dataset.value_range:
        sets[""] = with_earlier_range(sets[""], earlier.dataset.value_range, always=not config.trainer.trains)
    return config, sets


def feed_of_whole(config: Config) -> tuple[Config, Feed]:
    """The set with its own parts and before any split, for looking at its images."""
    config = with_absolute_paths(config)
    weights = expected_input(config)
    data = finish_images(config, apply_exclusions(config, with_hashes(read_whole(config))))
    if data.kind.spatial or "question" in data.extras:
        raise UserError(
            f"This set has {data.kind.name}, which cannot be judged. For its near-duplicates and outliers, "
            "name its images with dataset=unlabelled dataset.root=FOLDER."
        )
    config = decide_input(config.updated(tile_scale=None), [data], weights)
    preprocessing, feed = _prepare(config, data, weights)
    return preprocessing.config, feed


def _describe(data: ImageSet, title: str) -> None:
    counts = dict(data.counts)
    if unlabelled := len(data.rows("unlabelled")):
        counts["unlabelled"] = unlabelled
    classes = f" in {len(data.classes):,} classes" if len(data.classes) > 1 else ""
    if not data.kind.has_classes:
        classes = f", with the numbers in {some(map(repr, data.classes), 5)}"
    log.info(f"{title}: {', '.join(f'{count:,} {part}' for part, count in counts.items())} images{classes}")
    if data.left_out:
        example = describe_left_out(data.left_out)
        log.info(f"{title}: leaving out {len(data.left_out):,} training images, such as {example}")
    if related := _count_related(data):
        log.info(f"{title}: {related:,} images are copies or frames of others, and stay with those")
    warn_of_missing_classes(data)


def _count_related(data: ImageSet) -> int:
    if data.families is None or data.groups is not None:
        return 0
    rows = np.append(data.rows("train"), data.scored_rows)
    return len(rows) - int(np.count_nonzero(np.bincount(data.families[rows])))


def _for_measuring(whole: ImageSet, tiles: ImageSet | None) -> ImageSet:
    """The tiles of a small image are partly padding, and a large image is too large to measure whole."""
    if tiles is None:
        return whole
    rows = whole.rows("train")
    small = rows[whole.images.sizes[rows].prod(1) <= LARGE]
    return replace(whole, parts={"train": small}) if 2 * len(small) > len(rows) else tiles


def _try_steps(config: Config, data: ImageSet, section: Section) -> list[Shape]:
    """The shape of each view, the main one first."""
    if sizes_of_dataset(config, data) and len(data.scored_rows):
        # The dataset may give its parts other sizes, so each is tried only with its own steps.
        data = replace(data, parts={"train": data.rows("train") if section == "train" else data.scored_rows})
    return [output_shape(config, data, section, view) for view in config.aug.view_names(section)]


def _prepare(config: Config, whole: ImageSet, weights: ExpectedInput | None) -> tuple[Preprocessing, Feed]:
    kind = whole.kind
    if config.loader.balanced and not kind.single_label:
        raise UserError(f"loader=balanced needs one label for each image, and this set has {kind.name}.")
    config = decide_range(config, whole)
    tiles = None
    if config.tile_scale:
        tiles = cut_training_tiles(whole, *tiles_of(config), config.interpolation)
        count = len(tiles.labels)
        log.info(f"data: training sees {count:,} tiles, which are those with objects and some without")
    data = whole if tiles is None else tiles
    config = fit_to_size(config, data)
    train = _try_steps(config, data, "train")
    evaluation = _try_steps(config, data, "eval")
    channels = train[0][0]
    if other := {shape[0] for shape in train + evaluation} - {channels}:
        raise UserError(
            f"aug.train gives {channels} channels and other steps {other.pop()}. Set channels= instead."
        )
    config = decide_norm(config, _for_measuring(whole, tiles), weights, channels)
    own_sizes = sizes_of_dataset(config, data)
    size = own_sizes[1] if own_sizes else data.size
    normalized = how_normalized(data)
    if normalized == "unknown":
        log.warning(
            "It is not known how the dataset normalises, so predict will take only its tensors. "
            "norm can say how."
        )
    preprocessing = Preprocessing(config, train[0], evaluation[0], size, data.in_memory, normalized)
    preprocessing.normalize.check(channels)
    views = preprocessing.pipelines(config, data, "train")
    feed = replace(preprocessing.scoring_feed(whole), training_tiles=tiles)
    feed = replace(feed, train_pipeline=views.pop(MAIN_VIEW), train_views=views, view_shapes=train[1:])
    log.info(f"aug: {feed.train_pipeline.describe()}")
    for view, pipeline in feed.train_views.items():
        log.info(f"aug.views.{view}: {pipeline.describe()}")
    return preprocessing, feed
