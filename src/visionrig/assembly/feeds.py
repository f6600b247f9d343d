"""From a config's data to a feed: each set is read, split, and given its pipelines and statistics."""

import copy
from dataclasses import replace

from visionrig.assembly import preprocessing
from visionrig.assembly.dataset import anchor_paths, read_split
from visionrig.assembly.pipelines import build_pipelines, output_shape
from visionrig.config import targets
from visionrig.config.sets import as_set, for_set, naming_set
from visionrig.config.tree import Config, interpolated
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError, some
from visionrig.models.pretrained import Preprocessing


def resolve_feed(draft: Config) -> Feed:
    """Decides the draft's preprocessing on the way."""
    anchor_paths(draft)
    weights = preprocessing.weights_preprocessing(draft)
    data, others = _read(draft, "data"), {}
    for name in draft["sets"]:
        own = for_set(draft, name)
        with naming_set(name):
            anchor_paths(own)
            others[name] = (found := _read(own, f"sets.{name}")), own["dataset"], own["split"]
            if found.kind not in (data.kind, "labels", "no labels"):
                raise UserError(f"It has {found.kind}, and the run's dataset has {data.kind}.")
    preprocessing.decide_input(draft, [data, *(each for each, *_ in others.values())], weights)
    asked_aug = copy.deepcopy(draft["aug"])
    feed, sets = _feed(draft, data, weights), {}
    for name, (each, dataset, split) in others.items():
        # The run's norm is decided by now, and is shared. Its steps must be fitted to this set afresh.
        own = for_set({**draft, "aug": asked_aug}, name) | {"dataset": dataset, "split": split}
        log.info(f"for sets.{name}:")
        with naming_set(name):
            sets[name] = _feed(own, each, weights)
            if sets[name].shape != feed.shape:
                raise UserError(f"aug gives images of {sets[name].shape}, but the run's are {feed.shape}.")
        draft["sets"][name] = as_set(own)
    return replace(feed, sets=sets)


def _read(draft: Config, title: str) -> ImageSet:
    data = read_split(draft)
    counts = data.counts | ({"unlabelled": spare} if (spare := len(data.rows("unlabelled"))) else {})
    classes = f" in {len(data.classes):,} classes" * (len(data.classes) > 1)
    log.info(f"{title}: {', '.join(f'{count:,} {part}' for part, count in counts.items())} images{classes}")
    if data.kind == "labels" and data.groups is None and data.counts["val"]:
        trained, validated = (set(data.labels[data.rows(part)].tolist()) for part in ("train", "val"))
        if unseen := [data.classes[label] for label in sorted(trained - validated)]:
            log.warning(
                f"No validation image is of: {some(unseen, 5)}. split=holdout split.size=… takes more."
            )
    return data


def _feed(draft: Config, data: ImageSet, weights: Preprocessing | None) -> Feed:
    preprocessing.fit_to_size(draft, data)
    aug, channels = interpolated(draft, "aug"), interpolated(draft, "channels")
    loading = targets.build(interpolated(draft, "loader"), "loader")
    if data.targets is not None and loading.balanced:
        raise UserError(f"loader=balanced needs one label for each image, and this set has {data.kind}.")
    sections = [build_pipelines(aug, section, data, loading.reference) for section in ("train", "eval")]
    shapes = [
        {view: output_shape(each, data, channels) for view, each in section.items()} for section in sections
    ]
    shape, eval_shape = (each[""] for each in shapes)
    if other := next((found for each in shapes for found, *_ in each.values() if found != shape[0]), None):
        raise UserError(
            f"aug.train gives {shape[0]} channels and other steps {other}. Set channels= instead."
        )
    preprocessing.decide_norm(draft, data, weights, shape[0])
    normalize = targets.build(interpolated(draft, "norm"), "norm")
    normalize.check(shape[0])
    train, evaluate = (
        {view: replace(each, normalize=normalize) for view, each in section.items()} for section in sections
    )
    for view, pipeline in train.items():
        log.info(f"aug{f'.views.{view}' * bool(view)}: {pipeline.describe()}")
    main, seed = (train.pop(""), evaluate.pop("")), interpolated(draft, "seed")
    return Feed(
        data,
        *main,
        loading,
        channels,
        shape,
        eval_shape,
        seed,
        train,
        evaluate,
        [shapes[0][view] for view in train],
    )
