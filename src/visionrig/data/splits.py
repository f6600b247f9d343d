"""Where validation images come from. A split has its own seed, so runs of any seed share it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from visionrig.data.files import read_lines
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.naming import NameIndex
from visionrig.data.subset import ranks_in_class
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import UNLABELLED
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, some
from visionrig.randomness import Draws
from visionrig.system.console import log

Amount = PositiveInt | Annotated[float, Field(gt=0, lt=1)]  # a count, or a fraction

_DEFAULT_SIZE = 0.1


def auto(
    data: ImageSet, size: Amount | None = None, test_size: Amount | None = None, seed: NonNegativeInt = 0
) -> ImageSet:
    """The set's own validation part, or else a holdout."""
    if not len(data.rows("val")):
        return holdout(data, size or _DEFAULT_SIZE, test_size, seed)
    if size is not None:
        raise UserError("split.size has no effect: the set has its own validation part. Use split=holdout.")
    return _with_test(data, test_size, seed)


def holdout(
    data: ImageSet, size: Amount = _DEFAULT_SIZE, test_size: Amount | None = None, seed: NonNegativeInt = 0
) -> ImageSet:
    data = _pool_val(data)
    count = _count(size, data, "split.size")
    data = _with_test(data, test_size, seed)
    return _move(data, "val", _shuffle_units(data, _in_proportion, Draws.of(seed, "val"))[:count])


def unseen(
    data: ImageSet, size: Amount = 0.2, test_size: Amount | None = None, seed: NonNegativeInt = 0
) -> ImageSet:
    """As `holdout`, but of whole classes, which the sizes then count."""
    if data.kind in (LABEL_SETS, NUMBERS):
        raise UserError(f"split=unseen needs one label for each image, and this set has {data.kind.name}.")
    return holdout(replace(data, groups=data.labels, group_names=()), size, test_size, seed)


def few_labels(
    data: ImageSet,
    labels: PositiveInt | None,
    size: Amount | None = None,
    test_size: Amount | None = None,
    seed: NonNegativeInt = 0,
) -> ImageSet:
    """As `auto`, after which all but `labels` training images, the same number in each class, lose theirs."""
    data = auto(data, size, test_size, seed)
    if labels is None:
        return data
    rows = data.rows("train")
    present, counts = np.unique(data.labels[rows], return_counts=True)
    per_class, rest = divmod(labels, len(present))
    if rest:
        raise UserError(
            f"split.labels={labels} cannot be shared equally among {len(present)} classes. "
            f"The next number that can is {(per_class + 1) * len(present)}."
        )
    if counts.min() < per_class:
        raise UserError(
            f"split.labels={labels} takes {per_class:,} images of each class, but "
            f"{data.classes[present[counts.argmin()]]} has only {counts.min():,} for training."
        )
    kept = ranks_in_class(data.labels[rows], Draws.of(seed, "labels"))[0] < per_class
    hidden = data.labels.copy()
    hidden[rows[~kept]] = UNLABELLED
    parts = {"train": rows[kept], "unlabelled": np.union1d(rows[~kept], data.rows("unlabelled"))}
    return replace(data, labels=hidden, parts={**data.parts, **parts})


def tail(data: ImageSet, size: Amount = _DEFAULT_SIZE) -> ImageSet:
    data = _pool_val(data)
    count = _count(size, data, "split.size")
    return _move(data, "val", _units(data)[-count:])


def kfold(
    data: ImageSet, folds: Annotated[int, Field(ge=2)] = 5, fold: NonNegativeInt = 0, seed: NonNegativeInt = 0
) -> ImageSet:
    if fold >= folds:
        raise UserError(f"split.fold={fold} is not among the {folds} folds, 0 to {folds - 1}.")
    data = _pool_val(data)
    return _move(data, "val", _shuffle_units(data, _class_by_class, Draws.of(seed, "folds"))[fold::folds])


def ids(
    data: ImageSet,
    val: str | list[str | int],
    train: str | list[str | int] | None = None,
    test: str | list[str | int] | None = None,
) -> ImageSet:
    """Parts named image by image, in a list or in a file of lines."""
    data = _pool_val(data)
    known = NameIndex(data, np.concatenate([data.rows("train"), data.rows("test")]).tolist())
    given = {"train": train, "val": val, "test": test}
    named = {part: _named_rows(part, names, known) for part, names in given.items() if names is not None}
    taken = np.concatenate(list(named.values()))
    values, counts = np.unique(taken, return_counts=True)
    twice = values[counts > 1]
    if len(twice):
        raise UserError(f"split names these images for two parts: {some(map(data.name, twice))}.")
    rest = {part: np.setdiff1d(data.rows(part), taken) for part in ("train", "test")}
    return _replace_parts(data, {**rest, **named})


def none(data: ImageSet) -> ImageSet:
    return _pool_val(data)


def _named_rows(part: str, names: str | list[str | int], known: NameIndex) -> np.ndarray:
    lines = read_lines(names) if isinstance(names, str) else map(str, names)
    rows, unknown = known.find(filter(None, map(str.strip, lines)), f"split.{part}")
    if unknown:
        raise UserError(f"split.{part} names images that the set lacks: {some(unknown)}.")
    return rows


def _pool_val(data: ImageSet) -> ImageSet:
    """Make room for another validation part than the set's own."""
    own = data.rows("val")
    if not len(own):
        return data
    part = "train" if len(data.rows("test")) else "test"
    log.info(f"split: the set's own {len(own):,} validation images join the {part} part")
    return replace(data, parts={**data.parts, part: np.concatenate([data.rows(part), own]), "val": own[:0]})


def _with_test(data: ImageSet, size: float | None, seed: int) -> ImageSet:
    if size is None:
        return data
    if len(data.rows("test")):
        raise UserError("split.test_size has no effect: the set has its own test part.")
    count = _count(size, data, "split.test_size")
    return _move(data, "test", _shuffle_units(data, _in_proportion, Draws.of(seed, "test"))[:count])


def _count(amount: float, data: ImageSet, key: str) -> int:
    total = len(_units(data))
    unit = "training images"
    if data.groups is not None:
        unit = "groups in training" if data.group_names else "classes or scenes in training"
    count = amount if isinstance(amount, int) else round(amount * total)
    if not 0 < count < total:
        raise UserError(
            f"{key}={amount} takes {count:,} of the {total:,} {unit}, which leaves a part empty. "
            "Choose another size, or split=none."
        )
    return count


def _units(data: ImageSet) -> np.ndarray:
    """What a split deals out: the training rows, or their groups if the set has any."""
    return data.rows("train") if data.groups is None else np.unique(data.groups[data.rows("train")])


def _shuffle_units(
    data: ImageSet, order: Callable[[np.ndarray, Draws], np.ndarray], draws: Draws
) -> np.ndarray:
    """`order` stratifies them by their labels. A user's own group counts as its rarest class."""
    units = _units(data)
    labels = data.labels[data.rows("train")]
    if data.groups is not None:
        if not data.group_names:
            return units[draws.permutation(len(units))]
        groups = data.groups[data.rows("train")]
        rarest_first = np.lexsort((labels, np.bincount(labels)[labels], groups))
        labels = labels[rarest_first][np.unique(groups[rarest_first], return_index=True)[1]]
    return units[order(labels, draws)]


def _in_proportion(labels: np.ndarray, draws: Draws) -> np.ndarray:
    """An order whose every beginning has each class in proportion. A class's last member comes at the end."""
    rank, size = ranks_in_class(labels, draws)
    share = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    return np.lexsort((draws.at("ties", labels).keys, share))


def _class_by_class(labels: np.ndarray, draws: Draws) -> np.ndarray:
    return np.lexsort((ranks_in_class(labels, draws)[0], labels))


def _move(data: ImageSet, part: str, units: np.ndarray) -> ImageSet:
    train = data.rows("train")
    rows = units if data.groups is None else train[np.isin(data.groups[train], units)]
    return _replace_parts(data, {part: np.sort(rows), "train": np.setdiff1d(train, rows, assume_unique=True)})


def _replace_parts(data: ImageSet, parts: dict[str, np.ndarray]) -> ImageSet:
    lost = np.setdiff1d(data.labels[data.rows("train")], data.labels[parts["train"]])
    if len(lost) and data.groups is None and data.kind.single_label:
        raise UserError(
            f"The split leaves no training image of: {some(data.classes[label] for label in lost)}. "
            "Use split=holdout, which draws from every class, or a smaller size."
        )
    if "val" in parts and not len(parts["val"]):
        raise UserError("The split leaves no validation image. To train without any, use split=none.")
    return replace(data, parts={**data.parts, **parts})


def check_groups(whole: ImageSet, split: ImageSet) -> None:
    """A split may not divide a group. If the set's own parts do, only the user can mend that."""
    if not whole.group_names or not (divided := _divided_groups(whole, split)):
        return
    if new := divided - _divided_groups(whole, whole):
        raise UserError(
            f"This split puts {len(new):,} groups of dataset.group_column into several parts: "
            f"{some(sorted(new), 5)}. Use split=holdout or split=kfold."
        )
    log.warning(
        f"The set's own parts share {len(divided):,} groups of dataset.group_column, which flatters the "
        f"scores: {some(sorted(divided), 5)}. Move each group's rows into one part."
    )


def _divided_groups(whole: ImageSet, data: ImageSet) -> set[str]:
    assert whole.groups is not None
    counts = np.bincount(np.concatenate([np.unique(whole.groups[data.rows(part)]) for part in PARTS]))
    return {whole.group_names[group] for group in np.flatnonzero(counts > 1).tolist()}
