"""`split.copies=separate`: no scored image has a copy in training, nor another image of its group."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from visionrig.data.copies.finding import copies_across, find_copies
from visionrig.data.copies.links import first_equal, join
from visionrig.data.hashes import image_hashes
from visionrig.data.imageset import PARTS, UNLABELLED_PART, ImageSet
from visionrig.data.targets.labels import LABELS, class_numbers
from visionrig.errors import UserError, some
from visionrig.system.console import log

KEEPING = "To take the set as it is, with flattered scores, add split.copies=keep."


def grouped_by(data: ImageSet, pattern: str) -> ImageSet:
    """The pattern's match in an image's path names its group. An image without a match stands alone."""
    if data.names is None:
        raise UserError("split.group_by needs the images' paths, and this set has none.")
    matches = list(map(re.compile(pattern).search, data.names))
    if not any(matches):
        raise UserError(f"split.group_by='{pattern}' matches no image's path, such as {data.name(0)}.")
    texts = [
        "/".join(filter(None, match.groups())) or match[0] if match else name
        for name, match in zip(data.names, matches, strict=True)
    ]
    names = sorted(set(texts))
    groups = class_numbers(texts, names)
    if data.groups is not None:  # The rows that have no group of the reader's have a negative number.
        groups = join(groups, np.where(data.groups < 0, np.arange(len(groups)), first_equal(data.groups)))
    alone = f", of which {matches.count(None):,} are images that it does not match" if None in matches else ""
    log.info(f"split.group_by makes {len(np.unique(groups)):,} groups{alone}")
    return replace(data, groups=groups, group_names=names)


def with_families(data: ImageSet) -> ImageSet:
    copies = find_copies(data)
    families = copies.originals
    if data.groups is not None:
        alone = np.arange(len(families)) + data.groups.max() + 1
        families = join(np.where(data.groups < 0, alone, data.groups), copies.originals)
    return replace(data, families=families, conflicts=_conflicts(data, copies.same))


def _conflicts(data: ImageSet, same: np.ndarray) -> dict[int, int]:
    """If most of a class are altered copies of other classes' images, the labels are about the alteration."""
    if data.kind != LABELS or (same == np.arange(len(same))).all():
        return {}
    rows = np.concatenate([data.rows(part) for part in PARTS])
    sizes = np.bincount(data.labels[rows])
    found = _under_other_labels(rows, same[rows], data.labels[rows])
    if (2 * np.bincount(data.labels[list(found)], minlength=len(sizes)) > sizes).any():
        return _under_other_labels(rows, image_hashes(data)[rows], data.labels[rows])
    return found


def _under_other_labels(rows: np.ndarray, pictures: np.ndarray, labels: np.ndarray) -> dict[int, int]:
    """For each row whose picture also has another label, a row that has such a one."""
    firsts = first_equal(pictures)
    differing = np.flatnonzero(labels != labels[firsts])
    others = np.full(len(rows), -1)
    others[firsts[differing]] = differing
    others = others[firsts]
    others[differing] = firsts[differing]
    return dict(zip(rows[others >= 0].tolist(), rows[others[others >= 0]].tolist(), strict=True))


def without_leaks(data: ImageSet) -> ImageSet:
    """The scored parts stay whole, and the training images that are related to them go."""
    if data.families is None:
        return data
    train = data.rows("train")
    conflicting = train[np.isin(train, list(data.conflicts))].tolist()
    reasons = {row: f"has another label as {data.name(data.conflicts[row])}" for row in conflicting}
    return _leave_out(data, reasons | _related(data, data.families, data, data.families))


def apart_from_each_other(sets: Mapping[str, ImageSet]) -> dict[str, ImageSet]:
    """Of a run's several sets, none trains on a copy of what another scores."""
    separated = {name: data for name, data in sets.items() if data.families is not None}
    if len(sets) < 2 or not separated:
        return dict(sets)
    numbers = dict(zip(sets, copies_across(list(sets.values())), strict=True))
    for name, data in separated.items():
        reasons: dict[int, str] = {}
        for other in (other for other in sets if other not in (name, UNLABELLED_PART)):
            reasons |= _related(data, numbers[name], sets[other], numbers[other])
        separated[name] = _leave_out(data, reasons)
    return {**sets, **separated}


def _related(data: ImageSet, numbers: np.ndarray, scored: ImageSet, theirs: np.ndarray) -> dict[int, str]:
    """The training rows that have the number of a scored row, each with a reason that names that one."""
    rows = data.learnt_rows[np.isin(numbers[data.learnt_rows], theirs[scored.scored_rows])]
    targets = scored.scored_rows[np.isin(theirs[scored.scored_rows], numbers[rows])]
    by_number = dict(zip(theirs[targets].tolist(), targets.tolist(), strict=True))
    return {row: f"goes with the scored {scored.name(by_number[numbers[row]])}" for row in rows.tolist()}


def _leave_out(data: ImageSet, reasons: Mapping[int, str]) -> ImageSet:
    if not reasons:
        return data
    parts = {part: rows[~np.isin(rows, list(reasons))] for part, rows in data.parts.items()}
    named = {data.name(row): reasons[row] for row in sorted(reasons)}
    lost = np.setdiff1d(data.labels[data.rows("train")], data.labels[parts["train"]])
    if not len(parts["train"]) or (len(lost) and data.kind == LABELS and data.groups is None):
        classes = f" of {some((data.classes[label] for label in lost), 5)}" if len(parts["train"]) else ""
        raise UserError(
            f"No training image{classes} is left without the copies of scored images and those with two "
            f"labels, such as {describe_left_out(named)}. A chain of frames counts as one "
            f"picture, so add images of other scenes. {KEEPING}"
        )
    return replace(data, parts=parts, left_out={**data.left_out, **named})


def describe_left_out(left_out: Mapping[str, str]) -> str:
    name, reason = next(iter(left_out.items()))
    return f"{name}, which {reason}"
