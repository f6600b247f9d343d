"""From tables whose images have been found to a set. Lists, Parquet shards and tar shards all end here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.data.imageset import PARTS, UNLABELLED_PART, ImageSet, digest_of
from visionrig.data.readers.boxes import BoxFitter
from visionrig.data.readers.files import from_files
from visionrig.data.readers.labels import label_text
from visionrig.data.readers.pairs import BadAnnotation
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.stores.encoded import Files
from visionrig.data.tables import cells
from visionrig.data.tables.columns import Columns, label_candidates, label_columns, part_column
from visionrig.data.tables.table import Table
from visionrig.data.tables.targets import Targets, own_label_columns, plausible_kinds, read_targets
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.label_sets import LABEL_SETS, rarest
from visionrig.data.targets.labels import LABELS, NO_CLASS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, indented, shell_word, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_ORDER = (*PARTS, UNLABELLED_PART)
_WITHHELD = {"", "-1", "?", "-", "na", "n/a", "nan", "none", "null", "unknown", "[]"}


@dataclass(frozen=True)
class Listed:
    part: str
    table: Table
    path_column: str | None  # None if the images are embedded


@dataclass(frozen=True)
class _Piece:
    """The rows of one table that are in one part."""

    part: str
    table: Table
    rows: np.ndarray  # their places among the rows of all tables
    labels: Sequence[str] = ()  # the columns


def from_tables(
    listed: Sequence[Listed],
    files: Files,
    root: Path,
    columns: Columns,
    target_kind: str | None,
    classes: Names | None,
    skip_unreadable: bool,
    value_range: ValueRange | None,
) -> ImageSet:
    """`files` has an image for each row of each table. The first table is the training part's."""
    first = listed[0]
    names = label_columns(
        first.table,
        columns,
        first.path_column,
        [each.table for each in listed if each.part == "test"],
        target_kind,
    )
    pieces = _with_labels(_pieces(listed, columns), names, bool(columns.labels))
    if target_kind not in (LABEL_SETS.name, BOXES.name):
        pieces = [each for piece in pieces if len((each := _without_blanks(piece, skip_unreadable)).rows)]
    labelled = [(each.table, each.labels) for each in pieces if each.labels]
    targets = read_targets(labelled, target_kind, columns.separator)
    files = files.only(np.concatenate([each.rows for each in pieces]))
    place = np.repeat([each.part for each in pieces], [len(each.rows) for each in pieces])
    extra: dict[str, Any] = {}
    if targets.kind == LABELS:
        texts = [*targets.values, *[NO_CLASS] * (len(place) - len(targets.values))]
        _refuse_clashes(files.paths, targets.values)
    else:
        texts, classes = [NO_CLASS] * len(place), None
        blank = np.zeros_like(
            targets.values, shape=(len(place) - len(targets.values), *targets.values.shape[1:])
        )
        extra["targets"] = np.concatenate([targets.values, blank])
    group_names: Sequence[str] = ()
    if columns.group is not None:
        group_names, extra["groups"] = _groups(pieces, columns.group)
    if targets.separator is not None or targets.kind == BOXES:
        kept = _with_repeats_joined(files.paths, place, extra["targets"])
        files, place, texts = files.only(kept), place[kept], texts[: len(kept)]
        extra = {name: each[kept] for name, each in extra.items()}

    entries = list(zip(files.paths, texts, strict=True))
    spans = {part: np.flatnonzero(place == part) for part in _ORDER}
    parts = {part: entries[rows[0] : rows[-1] + 1] for part, rows in spans.items() if len(rows)}
    # Other columns can put the same images in another order, which needs its own place in the cache.
    sources = [*(each.table.source for each in listed), *([Path(str(columns.part))] if columns.part else [])]
    data = from_files(
        parts, root, classes, skip_unreadable, value_range, listed_in=sources, files=files, **extra
    )
    written = {"labels": names, "separator": targets.separator}
    return _of_kind(replace(data, group_names=group_names, table=written), targets)


def _of_kind(data: ImageSet, targets: Targets) -> ImageSet:
    if targets.kind == LABELS:
        return data
    if targets.kind == BOXES:
        return _with_boxes(data, targets.names)
    labels = rarest(data.targets) if targets.kind == LABEL_SETS else np.zeros_like(data.labels)
    digest = digest_of(data.digest, data.targets.astype("<f8" if targets.kind == NUMBERS else bool))
    return replace(data, kind=targets.kind, classes=list(targets.names), labels=labels, digest=digest)


def _with_boxes(data: ImageSet, classes: Sequence[str]) -> ImageSet:
    fitter, found, number = BoxFitter(), [], {name: index for index, name in enumerate(classes)}
    for row, objects in enumerate(each or [] for each in data.targets):
        corners = np.array([each for _, each in objects], float).reshape(-1, 4)
        boxes = Boxes(corners, np.array([number[name] for name, _ in objects], np.int64))
        try:
            found.append(fitter.fit(boxes, tuple(data.images.sizes[row].tolist()), data.name(row)))
        except BadAnnotation as error:
            raise UserError(f"{error}. Mend it in its table.") from None
    return fitter.finish(replace(data, labels=np.zeros_like(data.labels), table={}), classes, found)


def _pieces(listed: Sequence[Listed], columns: Columns) -> list[_Piece]:
    pieces, start = [], 0
    for each in listed:
        table, place = each.table, np.full(len(each.table), each.part)
        if columns.part is not None and each.part == "train":
            place = np.array(cells.parts(table, table.require(columns.part, "dataset.part_column")))
        elif each is listed[0] and (unused := part_column(table)):
            log.warning(
                f"All of {table.source} is training data, although its column '{unused}' names parts. "
                f"To use those, set {shell_word(f'dataset.part_column={unused}')}."
            )
        for part in _ORDER:
            if len(rows := np.flatnonzero(place == part)):
                pieces.append(_Piece(part, table.only(rows.tolist()), start + rows))
        start += len(table)
    if not any(each.part == "train" for each in pieces):
        raise UserError(f"dataset.part_column: no row of {listed[0].table.source} is for training.")
    return sorted(pieces, key=lambda each: _ORDER.index(each.part))


def _with_labels(pieces: Sequence[_Piece], names: Sequence[str], given: bool) -> list[_Piece]:
    """A test part whose labels are withheld becomes the unlabelled part."""
    done, trained = [], {label_text(cell).lower() for cell in set(pieces[0].table.columns[names[0]])}
    for piece in pieces:
        own = own_label_columns(piece.table, names, given)
        written = {label_text(cell).lower() for name in own or () for cell in set(piece.table.columns[name])}
        is_sample = "submission" in piece.table.source.name.lower()
        if piece.part == "test" and (is_sample or written <= _WITHHELD - (trained - {"", "[]"})):
            log.info(
                f"data: the {len(piece.rows):,} test images have no labels, so they are not scored. "
                "visionrig predict takes their table."
            )
            piece = replace(piece, part=UNLABELLED_PART)
        elif own is None and piece.part != UNLABELLED_PART:
            own = [piece.table.require(name, "dataset.label_column") for name in names]
        done.append(replace(piece, labels=() if piece.part == UNLABELLED_PART else own or ()))
    return sorted(done, key=lambda each: _ORDER.index(each.part))


def _without_blanks(piece: _Piece, skip: bool) -> _Piece:
    columns = [piece.table.columns[name] for name in piece.labels]
    blank = sorted({row for each in columns if "" in each for row, cell in enumerate(each) if not cell})
    if not blank or (len(columns) > 1 and all(map(cells.are_flags, columns))):
        return piece
    kept = np.setdiff1d(np.arange(len(piece.rows)), blank)
    if not len(kept):
        raise UserError(
            f"{piece.table.source} has nothing in {some(piece.labels, 3)} for its {piece.part} images."
        )
    if not skip:
        raise UserError(
            f"{piece.table.place(blank[0])}: expected a path and a label. {len(blank):,} rows have nothing "
            f"in {some(piece.labels, 3)}. Fill them in, or leave them out with dataset.skip_unreadable=true."
        )
    log.warning(
        f"Skipping {len(blank):,} rows that have no label, the first at {piece.table.place(blank[0])}"
    )
    return replace(piece, table=piece.table.only(kept.tolist()), rows=piece.rows[kept])


def _groups(pieces: Sequence[_Piece], column: object) -> tuple[list[str], np.ndarray]:
    """An image without a label needs no group, and gets the number −1."""
    written = [
        cell
        for each in pieces
        if each.labels
        for cell in cells.texts(each.table, each.table.require(column, "dataset.group_column"), "a group")
    ]
    number = {name: index for index, name in enumerate(sorted(set(written)))}
    spare = sum(len(each.rows) for each in pieces) - len(written)
    return list(number), np.array([*map(number.get, written), *[-1] * spare])


def _refuse_clashes(paths: Sequence[str], labels: Sequence[str]) -> None:
    if len(set(paths)) < len(paths):
        counts = Counter(path for path, _ in set(zip(paths, labels, strict=False)))
        if clashes := sorted(path for path, count in counts.items() if count > 1):
            raise UserError(
                "These images are listed with more than one label. Keep one row of each or, if an image can "
                f"have several labels, use task=multilabel.{indented(clashes)}"
            )


def _with_repeats_joined(paths: Sequence[str], place: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows to keep, if an image has a row for each of its tags or boxes. Its first row gets them all."""
    first: dict[tuple[str, str], int] = {}
    for row, key in enumerate(zip(paths, place.tolist(), strict=True)):
        if (earlier := first.setdefault(key, row)) != row:
            targets[earlier] = targets[earlier] + targets[row]  # This joins lists, and is `or` for booleans.
    return np.array(list(first.values()))


def table_readings(listed: Sequence[Listed], reading: Reading, wish: Wish) -> list[Reading]:
    """The `reading` once for each column that may be the target, and for each kind that it may be."""
    table, given, settings = listed[0].table, wish.settings, dict(reading.settings)
    if part := part_column(table):
        settings["part_column"] = part
    if named := Columns(given.get("label_column")).labels:
        candidates = [[table.require(each, "dataset.label_column") for each in named]]
    else:
        taken = listed[0].path_column, given.get("part_column"), given.get("group_column")
        candidates = label_candidates(
            table, taken, [each.table for each in listed if each.part == "test"], wish.kind
        )
    trained = (
        table.only([row for row, each in enumerate(cells.parts(table, part)) if each == "train"])
        if part
        else table
    )
    readings = []
    for names in candidates if len(trained) else ():
        kinds = [each.name for each in plausible_kinds(trained, names)]
        if wish.kind in (LABELS.name, LABEL_SETS.name, NUMBERS.name) and (
            len(candidates) == 1 or wish.kind in kinds
        ):
            kinds = [str(wish.kind)]
        chosen = settings | {"label_column": names if len(names) > 1 else names[0]}
        readings += [replace(reading, kind=kind, settings=chosen) for kind in kinds]
    return readings
