"""From tables whose images have been found to a set. Lists, Parquet shards and tar shards all end here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionrig.data.imageset import ALL_PARTS, UNLABELLED_PART, ImageSet, digest_of
from visionrig.data.readers.annotated.checking import BoxFitter, as_corners, choose_box_format
from visionrig.data.readers.image_files import ReadOptions, from_files
from visionrig.data.stores.images import Files
from visionrig.data.tables import cells
from visionrig.data.tables.columns import Column, Columns, PartTable, find_part_column, label_columns
from visionrig.data.tables.table import LABEL_HEADINGS, TextTable
from visionrig.data.tables.targets import read_targets
from visionrig.data.targets import KINDS
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.label_sets import LABEL_SETS, rarest
from visionrig.data.targets.labels import LABELS, NO_CLASS, class_numbers, label_text
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError, indented, some
from visionrig.ranges import BoxFormat
from visionrig.system.console import log

_WITHHELD = {"", "-1", "?", "-", "na", "n/a", "nan", "none", "null", "unknown", "[]"}


@dataclass(frozen=True)
class _Piece:
    """The rows of one table that are in one part."""

    part: str
    table: TextTable
    rows: np.ndarray  # their places among the rows of all tables
    labels: Sequence[str] = ()  # the columns


class Listing(NamedTuple):
    """What tables say of their images, before any is opened. It is plain enough to be cached."""

    counts: dict[str, int]  # of the rows in each part, which follow one another
    texts: list[str] | None  # each row's class
    fields: dict[str, Any]  # of the set, each with a value for each row
    notes: dict[str, Any]  # its further fields
    kind: str
    names: Sequence[str]  # of the tags, the numbers or the boxes' classes
    has_bbox: bool
    sources: list[str]


def from_tables(
    tables: Sequence[PartTable], files: Files, root: Path, columns: Columns, options: ReadOptions
) -> ImageSet:
    return from_listing(*list_rows(tables, files, columns, options), root, columns, options)


def list_rows(
    tables: Sequence[PartTable], files: Files, columns: Columns, options: ReadOptions
) -> tuple[Listing, Files]:
    """`files` has an image for each row of each table. The first table is the training part's."""
    names = label_columns(tables, columns)
    part_column = columns.part_column
    if part_column is None and (part_column := find_part_column(tables[0].table)):
        log.info(f"data: the column '{part_column}' gives the parts")
    pieces = _find_labels(_divide(tables, part_column), names, bool(columns.labels))
    if columns.target_kind not in (LABEL_SETS.name, BOXES.name):
        pieces = [_drop_blanks(piece, options) for piece in pieces]
    labelled = [(piece.table, piece.labels) for piece in pieces if piece.labels]
    meanings = {"uncertain": columns.uncertain, "blank": columns.blank}
    targets = read_targets(labelled, columns.target_kind, columns.separator, meanings)
    has_flags = len(names) > 1 or (targets.kind == LABEL_SETS and targets.separator is None)
    if (columns.uncertain, columns.blank) != (None, None) and not has_flags:
        raise UserError(
            "dataset.uncertain and dataset.blank have no effect: they are for columns of 0 and 1."
        )

    files = files.only(np.concatenate([piece.rows for piece in pieces]))
    part_of_row = np.repeat([piece.part for piece in pieces], [len(piece.rows) for piece in pieces])
    unlabelled = len(part_of_row) - len(targets.values)
    texts = None
    fields: dict[str, Any] = {}
    if targets.kind == LABELS:
        _refuse_clashes(files.paths, targets.values)
        texts = targets.values + [NO_CLASS] * unlabelled
    else:
        blank = np.zeros_like(targets.values, shape=(unlabelled, *targets.values.shape[1:]))
        fields["targets"] = np.concatenate([targets.values, blank])
    written = {"labels": names, "separator": targets.separator}
    notes: dict[str, Any] = {"table": written, "doubt": targets.doubt}
    if columns.group_column is not None:
        groups: list[str] = []
        for table, _ in labelled:
            heading = table.require(columns.group_column, "dataset.group_column")
            groups += cells.texts(table, heading, "a group")
        notes["group_names"] = sorted(set(groups))
        # An image without a label needs no group, and gets the number −1.
        fields["groups"] = np.append(class_numbers(groups, notes["group_names"]), np.full(unlabelled, -1))
    if targets.separator is not None or targets.kind == BOXES:
        kept = _join_repeats(files.paths, part_of_row, fields["targets"])
        files = files.only(kept)
        part_of_row = part_of_row[kept]
        fields = {name: values[kept] for name, values in fields.items()}
    if targets.kind == BOXES:
        fields["targets"] = fields["targets"].tolist()

    counts = {part: count for part in ALL_PARTS if (count := int(np.count_nonzero(part_of_row == part)))}
    sources = [str(listed.table.source) for listed in tables]
    if part_column:  # It can put the same images in another order, which needs its own place in the cache.
        sources.append(str(part_column))
    kind = targets.kind.name
    return Listing(counts, texts, fields, notes, kind, list(targets.names), targets.has_bbox, sources), files


def from_listing(
    listing: Listing, files: Files, root: Path, columns: Columns, options: ReadOptions
) -> ImageSet:
    kind = KINDS[listing.kind]
    options = options if kind == LABELS else replace(options, classes=None)
    parts = {part: range(count) for part, count in listing.counts.items()}
    fields = listing.fields
    if kind == BOXES:
        fields = fields | {"targets": np.fromiter(fields["targets"], object)}
    data = from_files(parts, root, options, listing.texts, listing.sources, files, **fields)
    data = replace(data, **listing.notes)
    if kind == BOXES:
        return _with_boxes(data, listing, columns.box_format)
    if kind == LABELS:
        return data
    labels = rarest(data.targets) if kind == LABEL_SETS else np.zeros_like(data.labels)
    digest = digest_of(data.digest, data.targets.astype("<f8" if kind == NUMBERS else np.int8))
    return replace(data, kind=kind, classes=listing.names, labels=labels, digest=digest)


def _with_boxes(data: ImageSet, listing: Listing, box_format: BoxFormat) -> ImageSet:
    fitter = BoxFitter()
    classes = listing.names
    written = [np.array([box for _, box in objects or ()], float).reshape(-1, 4) for objects in data.targets]
    form = choose_box_format(box_format, written, data.images.sizes) if listing.has_bbox else "xyxy"
    number = {name: index for index, name in enumerate(classes)}
    fitted = []
    for row, objects in enumerate(data.targets):
        corners = as_corners(written[row], form)
        boxes = Boxes(corners, np.array([number[name] for name, _ in objects or ()], np.int64))
        try:
            fitted.append(fitter.fit(boxes, tuple(data.images.sizes[row].tolist()), data.name(row)))
        except UserError as error:
            raise UserError(f"{error}. Mend it in its table.") from None
    return fitter.finish(replace(data, labels=np.zeros_like(data.labels), table={}), classes, fitted)


def _divide(tables: Sequence[PartTable], column: Column | None) -> list[_Piece]:
    pieces = []
    start = 0
    for listed in tables:
        table = listed.table
        part_of_row = np.full(len(table), listed.part)
        if column and listed.part == "train":
            part_of_row = np.array(cells.parts(table, table.require(column, "dataset.part_column")))
        for part in ALL_PARTS:
            rows = np.flatnonzero(part_of_row == part)
            if len(rows):
                pieces.append(_Piece(part, table.only(rows.tolist()), start + rows))
        start += len(table)
    if not any(piece.part == "train" for piece in pieces):
        raise UserError(f"dataset.part_column: no row of {tables[0].table.source} is for training.")
    return sorted(pieces, key=lambda piece: ALL_PARTS.index(piece.part))


def _find_labels(pieces: Sequence[_Piece], names: Sequence[str], given: bool) -> list[_Piece]:
    """A test part whose labels are withheld becomes the unlabelled part."""
    done = []
    trained = {label_text(cell).lower() for cell in set(pieces[0].table.columns[names[0]])}
    for piece in pieces:
        table = piece.table
        own = [table.find([name]) for name in names]
        if own == [None] and not given:  # Another part's table may call its labels otherwise.
            own = [table.find([*LABEL_HEADINGS, "2"])]
        found = [] if None in own else list(map(str, own))
        written = {label_text(cell).lower() for name in found for cell in set(table.columns[name])}
        is_sample = "submission" in table.source.name.lower()
        if piece.part == "test" and (is_sample or written <= _WITHHELD - (trained - {"", "[]"})):
            log.info(
                f"data: the {len(piece.rows):,} test images have no labels, so they are not scored. "
                "visionrig predict takes their table."
            )
            piece = replace(piece, part=UNLABELLED_PART)
        elif piece.part != UNLABELLED_PART:
            labels = found or [table.require(name, "dataset.label_column") for name in names]
            piece = replace(piece, labels=labels)
        done.append(piece)
    return sorted(done, key=lambda piece: ALL_PARTS.index(piece.part))


def _drop_blanks(piece: _Piece, options: ReadOptions) -> _Piece:
    columns = [piece.table.columns[name] for name in piece.labels]
    blank = sorted({row for column in columns if "" in column for row, cell in enumerate(column) if not cell})
    if not blank or (len(columns) > 1 and all(map(cells.are_flags, columns))):
        return piece
    kept = np.setdiff1d(np.arange(len(piece.rows)), blank)
    if not len(kept):
        raise UserError(
            f"{piece.table.source} has nothing in {some(piece.labels, 3)} for its {piece.part} images."
        )
    if not options.skip_unreadable:
        raise UserError(
            f"{piece.table.place(blank[0])}: expected a path and a label. {len(blank):,} rows have nothing "
            f"in {some(piece.labels, 3)}. Fill them in, or leave them out with dataset.skip_unreadable=true."
        )
    log.warning(
        f"Skipping {len(blank):,} rows that have no label, the first at {piece.table.place(blank[0])}"
    )
    return replace(piece, table=piece.table.only(kept.tolist()), rows=piece.rows[kept])


def _refuse_clashes(paths: Sequence[str], labels: Sequence[str]) -> None:
    if len(set(paths)) < len(paths):
        counts = Counter(path for path, _ in set(zip(paths, labels, strict=False)))
        if clashes := sorted(path for path, count in counts.items() if count > 1):
            raise UserError(
                "These images are listed with more than one label. Keep one row of each or, if an image can "
                f"have several labels, use task=multilabel.{indented(clashes)}"
            )


def _join_repeats(paths: Sequence[str], part_of_row: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows to keep, if an image has a row for each of its tags or boxes. Its first row gets them all."""
    first: dict[tuple[str, str], int] = {}
    for row, key in enumerate(zip(paths, part_of_row.tolist(), strict=True)):
        if (earlier := first.setdefault(key, row)) != row:
            targets[earlier] = targets[earlier] + targets[row]  # This joins lists, and is `or` for booleans.
    return np.array(list(first.values()))
