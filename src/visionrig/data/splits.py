"""Where validation images come from. A split has its own seed, so runs of any seed share it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from visionrig.data.copies.leaks import KEEPING, without_leaks
from visionrig.data.copies.links import first_equal
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.naming import NameIndex, names_in
from visionrig.data.subset import ranks_in_class
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS, UNLABELLED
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
    return _move(data, "val", _draw_units(data, count, Draws.of(seed, "val")))


def unseen(
    data: ImageSet, size: Amount = 0.2, test_size: Amount | None = None, seed: NonNegativeInt = 0
) -> ImageSet:
    """As `holdout`, but of whole classes, which the sizes then count."""
    if data.kind in (LABEL_SETS, NUMBERS):
        raise UserError(f"split=unseen needs one label for each image, and this set has {data.kind.name}.")
    by_class = replace(data, groups=data.labels, group_names=(), families=None)
    return replace(holdout(by_class, size, test_size, seed), families=data.families)


def few_labels(
    data: ImageSet,
    labels: PositiveInt | None,
    size: Amount | None = None,
    test_size: Amount | None = None,
    seed: NonNegativeInt = 0,
) -> ImageSet:
    """As `auto`, after which all but `labels` training images, the same number in each class, lose theirs."""
    data = without_leaks(auto(data, size, test_size, seed))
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
    units = _Units.of(data)
    last_first = np.argsort(units.last_rows if data.groups is None else units.numbers)[::-1]
    return _move(data, "val", units.first(last_first, count))


def kfold(
    data: ImageSet, folds: Annotated[int, Field(ge=2)] = 5, fold: NonNegativeInt = 0, seed: NonNegativeInt = 0
) -> ImageSet:
    if fold >= folds:
        raise UserError(f"split.fold={fold} is not among the {folds} folds, 0 to {folds - 1}.")
    data = _pool_val(data)
    units = _Units.of(data)
    order = units.order(_class_by_class, Draws.of(seed, "folds"))
    return _move(data, "val", units.numbers[order[fold::folds]])


def ids(
    data: ImageSet,
    val: str | list[str | int],
    train: str | list[str | int] | None = None,
    test: str | list[str | int] | None = None,
) -> ImageSet:
    """Parts named image by image, in a list, a file of lines or a table."""
    data = _pool_val(data)
    known = NameIndex(data, range(len(data.labels)))
    present = np.append(data.rows("train"), data.rows("test"))  # A subset may have left some out.
    given = {"train": train, "val": val, "test": test}
    named = {part: _named_rows(part, names, known) for part, names in given.items() if names is not None}
    named = {part: np.intersect1d(rows, present) for part, rows in named.items()}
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
    lines = names_in(names, f"split.{part}", part) if isinstance(names, str) else map(str, names)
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
    return _move(data, "test", _draw_units(data, count, Draws.of(seed, "test")))


def _count(amount: float, data: ImageSet, key: str) -> int:
    train = data.rows("train")
    total = len(train if data.groups is None else np.unique(data.groups[train]))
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


def _unit_of_rows(data: ImageSet) -> np.ndarray:
    candidates = data.families, data.groups, np.arange(len(data.labels))
    return next(numbers for numbers in candidates if numbers is not None)


@dataclass(frozen=True)
class _Units:
    """What a split deals out: the training images, each together with its copies and its group."""

    numbers: np.ndarray
    labels: np.ndarray | None  # of each one's rarest class; None if the units are not to be stratified
    sizes: np.ndarray  # how much each counts towards a split's size
    last_rows: np.ndarray

    @classmethod
    def of(cls, data: ImageSet) -> "_Units":
        rows = data.rows("train")
        units = _unit_of_rows(data)
        if data.families is not None:  # These rows are of no use in any part, and are left out afterwards.
            is_tested = np.isin(units[rows], units[data.rows("test")])
            rows = rows[~is_tested & ~np.isin(rows, list(data.conflicts))]
        labels = data.labels[rows]
        by_unit = np.lexsort((labels, np.bincount(labels)[labels], units[rows]))
        numbers, starts, sizes = np.unique(units[rows][by_unit], return_index=True, return_counts=True)
        return cls(
            numbers,
            labels=labels[by_unit][starts] if data.groups is None or data.group_names else None,
            sizes=sizes if data.groups is None else np.ones_like(sizes),
            last_rows=np.maximum.reduceat(rows[by_unit], starts),
        )

    def order(self, stratify: Callable[[np.ndarray, Draws], np.ndarray], draws: Draws) -> np.ndarray:
        return draws.permutation(len(self.numbers)) if self.labels is None else stratify(self.labels, draws)

    def first(self, order: np.ndarray, count: int) -> np.ndarray:
        """The first few in this order whose size is nearest to `count`, and at least one."""
        sizes = self.sizes[order]
        return self.numbers[order[: max(1, np.count_nonzero(sizes.cumsum() - sizes / 2 < count))]]


def _draw_units(data: ImageSet, count: int, draws: Draws) -> np.ndarray:
    units = _Units.of(data)
    order = units.order(_in_proportion, draws)
    if units.labels is not None and (units.sizes > 2 * count).any():
        # A long clip is taken only if there is nothing smaller, but before the last unit of a class.
        is_last = (first_equal(units.labels[order][::-1]) == np.arange(len(order)))[::-1]
        has_several_classes = np.ptp(units.labels) > 0
        order = order[np.lexsort((units.sizes[order].clip(min=2 * count), is_last & has_several_classes))]
    return units.first(order, count)


def _in_proportion(labels: np.ndarray, draws: Draws) -> np.ndarray:
    """An order whose every beginning has each class in proportion. A class's last member comes at the end."""
    rank, size = ranks_in_class(labels, draws)
    share = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    return np.lexsort((draws.at("ties", labels).keys, share))


def _class_by_class(labels: np.ndarray, draws: Draws) -> np.ndarray:
    return np.lexsort((ranks_in_class(labels, draws)[0], labels))


def _move(data: ImageSet, part: str, units: np.ndarray) -> ImageSet:
    train = data.rows("train")
    rows = train[np.isin(_unit_of_rows(data)[train], units) & ~np.isin(train, list(data.conflicts))]
    parts = {part: np.sort(rows), "train": np.setdiff1d(train, rows, assume_unique=True)}
    _check_usable(data, parts["train"], rows)
    return _replace_parts(data, parts)


def _check_usable(data: ImageSet, kept: np.ndarray, moved: np.ndarray) -> None:
    """Refuse a split that copies have ruined, and say that they have."""
    has_classes = data.kind == LABELS and data.groups is None
    keeps_classes = not has_classes or np.isin(data.labels[moved], data.labels[kept]).all()
    if data.families is None or (len(kept) and len(moved) and keeps_classes):
        return
    rows = np.append(data.rows("train"), data.rows("test"))
    families = data.families[rows]
    if len(np.unique(families)) < len(np.unique(rows if data.groups is None else data.groups[rows])):
        largest = rows[families == np.bincount(families).argmax()]
        raise UserError(
            "No usable split keeps related images on one side, because too many are copies or the frames of "
            f"a clip, as these {len(largest):,} are: {some(map(data.name, largest), 3)}. Add other images, "
            f"or score the end of a single clip with split=tail split.copies=keep. {KEEPING}"
        )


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
    """A split may not divide a group that the set's own parts keep whole."""
    if whole.group_names and (divided := _divided_groups(whole, split) - _divided_groups(whole, whole)):
        raise UserError(
            f"This split puts {len(divided):,} groups into several parts: {some(sorted(divided), 5)}. "
            "Use split=holdout or split=kfold."
        )


def _divided_groups(whole: ImageSet, data: ImageSet) -> set[str]:
    assert whole.groups is not None
    counts = np.bincount(np.concatenate([np.unique(whole.groups[data.rows(part)]) for part in PARTS]))
    return {whole.group_names[group] for group in np.flatnonzero(counts > 1).tolist()}
