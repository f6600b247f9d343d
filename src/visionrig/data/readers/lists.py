"""Tables of images and their targets, in CSV, Excel, Parquet or JSON lines, or as lines of `path label`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.finding import Finder
from visionrig.data.readers.reading import Reading, Wish, are_small
from visionrig.data.readers.tabular import Listed, from_tables, table_readings
from visionrig.data.readers.tree import existing_folder, files_in, part_folders, part_in, part_named
from visionrig.data.stores.encoded import Files
from visionrig.data.tables.columns import Column, Columns, path_column
from visionrig.data.tables.formats import TABLES, TEXT, read_table
from visionrig.data.tables.headings import names_image
from visionrig.data.targets.labels import LABELS
from visionrig.errors import UserError, indented, some
from visionrig.ranges import Names, ValueRange

_NO_LISTS = re.compile(r"readme|licen[cs]e|requirements|submission|^~\$|^classes\.txt", re.IGNORECASE)
_MOST_TRIED = 10  # A folder with more tables than this has one for each image.


def lists(
    root: str | None = None,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    mirror_safe: bool = True,
    path_column: Column | None = None,
    label_column: Column | list[Column] | None = None,
    part_column: Column | None = None,
    group_column: Column | None = None,
    separator: str | None = None,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """Tables and images are looked for in `root`. Without `train`, tables named for their part are used."""
    top = None if root is None else existing_folder(root)
    named = {"train": train, "val": val, "test": test}
    files = {part: _locate(name, top, part) for part, name in named.items() if name is not None}
    if "train" not in files:
        files = (_only_tables(top, files) if top else {}) | files
    if "train" not in files:
        raise UserError(
            "dataset=list needs dataset.train=FILE, or a dataset.root that holds train.csv or train.txt."
        )
    finder = Finder(top or files["train"].parent)
    listed = [read_list(files[part], part, finder, path_column) for part in PARTS if part in files]
    images = Files([path for each in listed for path in image_paths(each, finder)])
    columns = Columns(label_column, part_column, group_column, separator)
    data = from_tables(
        listed, images, finder.root, columns, target_kind, classes, skip_unreadable, value_range
    )
    return replace(data, mirror_safe=mirror_safe)


def read_list(file: Path, part: str, finder: Finder, given: Column | None) -> Listed:
    table, count = read_table(file), partial(finder.count, bases=_bases(file, finder))
    name = path_column(table, given, count)
    has_suffixes = names_image(table.columns[name][:1])
    # Ids without a suffix cannot be told from a heading, except by their leading to an image.
    if table.heading_line and not has_suffixes and name != "1" and count([name]):
        number = list(table.columns).index(name) + 1
        table, name = table.without_heading(), str(number)
    return Listed(part, table, name)


def image_paths(listed: Listed, finder: Finder) -> list[str]:
    table = listed.table
    names, bases = table.columns[str(listed.path_column)], _bases(table.source, finder)
    if "" in names:
        raise UserError(f"{table.place(names.index(''))}: expected a path and a label, but there is no path.")
    paths = finder.locate(names, bases, table.source, _hints(listed, finder))
    if not any(map(os.path.exists, paths)):
        missing = (f"line {line}: {name}" for line, name in zip(table.lines, names, strict=True))
        raise UserError(
            f"None of the images in the column '{listed.path_column}' of {table.source} is below "
            f"{finder.root}. Set dataset.root to their folder, or dataset.path_column to another column."
            + indented(missing, 3)
        )
    return paths


def _bases(file: Path, finder: Finder) -> list[Path]:
    """Paths start at the root, at the table, or in a folder named after it, as in MNIST-M and ImageCLEF."""
    own_folder = re.sub(r"(_labels|_?list)$", "", file.stem, flags=re.IGNORECASE)
    in_part = [file.parent] if part_in(file.parent.name) and file.parent.parent == finder.root else []
    return [*in_part, finder.root, file.parent, finder.root / own_folder]


def _hints(listed: Listed, finder: Finder) -> tuple[str, ...]:
    return _bases(listed.table.source, finder)[-1].name, listed.part


def _locate(name: str, root: Path | None, part: str) -> Path:
    path = Path(name).expanduser()
    places = [path.absolute()] if root is None else [root / path, path.absolute()]
    if found := next(filter(Path.is_file, places), None):
        return found
    raise UserError(f"dataset.{part}: there is no file {places[0]}.")


def _only_tables(root: Path, named: Mapping[str, Path]) -> dict[str, Path]:
    found = {part: files for part, files in _tables_in(root).items() if part not in named}
    for part, files in found.items():
        if len(files) > 1:
            names = some(each.relative_to(root) for each in files)
            raise UserError(f"In {root}, {names} could each list the {part} part. Set dataset.{part}.")
    return {part: files[0] for part, files in found.items()}


def _tables_in(root: Path) -> Mapping[str, list[Path]]:
    """Each part's candidates, by the first of these ways of naming them that gives a training table."""

    def tables(folder: Path) -> list[Path]:
        found = [each for each in files_in(folder, *TABLES) if not _NO_LISTS.search(each.name)]
        return [each for each in found if len(found) <= _MOST_TRIED or part_named(each.stem)]

    def by_part(pairs: Iterable[tuple[str | None, Path]]) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = defaultdict(list)
        for part, file in pairs:
            found[str(part)] += [file] if part else []
        return {part: found[part] for part in PARTS if found[part]}

    own = tables(root)
    ways = (
        lambda: ((part_named(each.stem), each) for each in own if each.suffix.lower() in TEXT),
        lambda: ((part_in(each.stem), each) for each in own),
        lambda: ((part, each) for part, folder in part_folders(root).items() for each in tables(folder)),
        lambda: ((part_in(each.stem) or "train", each) for each in own),
    )
    return next((found for way in ways if "train" in (found := by_part(way()))), {})


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """A table counts if it names images that are there."""
    if path.is_file() and path.suffix.lower() not in TABLES:
        return []
    root = path if path.is_dir() else path.parent
    found = dict(_tables_in(root))
    if path.is_file():
        # The table's folder may be that of a part, or one beside the images.
        if path in (above := _tables_in(root.parent)).get("train", ()):
            root, found = root.parent, dict(above)
        found = found | {"train": [path]} if path in found.get("train", ()) else {"train": [path]}
    finders = [Finder(each) for each in (root, *([root.parent] if _holds_only_tables(root) else []))]
    for finder in finders:
        usable = {part: _usable(files, part, finder, wish, path) for part, files in found.items()}
        others = [each[0] for part, each in usable.items() if part != "train" and len(each) == 1]
        readings = [
            reading
            for each in usable.get("train", ())
            for reading in _readings([each, *others], finder, wish)
        ]
        if readings:
            return readings
    return []


def _holds_only_tables(folder: Path) -> bool:
    return bool(re.search("annot|label|meta|list|csv|split", folder.name, re.IGNORECASE))


def _usable(files: Sequence[Path], part: str, finder: Finder, wish: Wish, named: Path) -> list[Listed]:
    """Any text file may lie in a download, so only a fault in the table that is plainly meant is raised."""
    found = []
    for file in files:
        is_meant = file == named or (len(files) == 1 and file.suffix.lower() != ".txt")
        with suppress(*([] if is_meant else [UserError])):
            listed = read_list(file, part, finder, wish.settings.get("path_column"))
            names = listed.table.columns[str(listed.path_column)]
            if 2 * finder.count(names, _bases(file, finder)) >= len(set(names[:100])):
                found.append(listed)
    return found


def _readings(listed: Sequence[Listed], finder: Finder, wish: Wish) -> list[Reading]:
    first = listed[0]
    if not any(any(cells) for name, cells in first.table.columns.items() if name != first.path_column):
        return []
    sample = first.table.only(range(min(16, len(first.table))))
    names = list(filter(None, sample.columns[str(first.path_column)]))
    small = are_small(
        finder.locate(names, _bases(sample.source, finder), sample.source, _hints(first, finder))
    )
    settings = {each.part: each.table.source.relative_to(finder.root).as_posix() for each in listed}
    readings = table_readings(listed, Reading("list", finder.root, LABELS.name, settings, small), wish)
    return [replace(each, follows_folders=_follows_folders(first, each, finder)) for each in readings]


def _follows_folders(listed: Listed, reading: Reading, finder: Finder) -> bool:
    """Whether each label has one folder, and each folder one label."""
    if reading.kind != LABELS.name or isinstance(column := reading.settings["label_column"], list):
        return False
    sample = listed.table.only(range(0, len(listed.table), 1 + len(listed.table) // 500))
    paths = image_paths(replace(listed, table=sample), finder)
    pairs = {
        (Path(path).parent.name, label) for path, label in zip(paths, sample.columns[column], strict=True)
    }
    return len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
