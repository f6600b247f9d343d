"""Tables of images and their targets, in CSV, Excel, Parquet or JSON lines, or as lines of `path label`."""

import os
import re
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from visionrig.data.files import (
    Finder,
    existing_folder,
    files_in,
    group_by_part,
    part_folders,
    part_in,
    part_named,
)
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.readers.labelled.tabular import Listing, from_listing, list_rows
from visionrig.data.stores.cache import cached_until_changed
from visionrig.data.stores.images import Files
from visionrig.data.tables.columns import Column, Columns, PartTable, find_path_column, takes_columns
from visionrig.data.tables.formats import TABLES, TEXT, read_table
from visionrig.data.tables.table import names_image
from visionrig.data.tables.targets import with_box_headings
from visionrig.errors import UserError, indented, some
from visionrig.ranges import Names, ValueRange

_NO_LISTS = re.compile(r"readme|licen[cs]e|requirements|submission|^~\$|^classes\.txt", re.IGNORECASE)
_MOST_TRIED = 10  # A folder with more tables than this has one for each image.
_LARGE = 1 << 20  # bytes of tables, from which what they say is kept in the cache


@takes_columns
def lists(
    root: str | None = None,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    mirror_safe: bool = True,
    value_range: ValueRange | None = None,
    path_column: Column | None = None,
    **columns: Any,
) -> ImageSet:
    """Tables and images are looked for in `root`. Without `train`, tables named for their part are used."""
    top = None if root is None else existing_folder(root)
    named = {"train": train, "val": val, "test": test}
    files = {part: _locate_table(name, top, part) for part, name in named.items() if name is not None}
    options = ReadOptions(skip_unreadable, value_range, classes, mirror_safe)
    return read_lists(top, files, path_column, Columns(**columns), options)


def read_lists(
    top: Path | None,
    files: dict[str, Path],
    path_column: Column | None,
    columns: Columns,
    options: ReadOptions,
) -> ImageSet:
    if top and "train" not in files:
        for part, candidates in tables_in(top).items():
            if part not in files and len(candidates) > 1:
                names = some(file.relative_to(top) for file in candidates)
                raise UserError(f"In {top}, {names} could each list the {part} part. Set dataset.{part}.")
            files = {part: candidates[0]} | files
    if "train" not in files:
        raise UserError(
            "dataset=list needs dataset.train=FILE, or a dataset.root that holds train.csv or train.txt."
        )
    finder = Finder(top or files["train"].parent)

    def read() -> tuple[Listing, Files]:
        tables = [read_list(files[part], part, finder, path_column) for part in PARTS if part in files]
        images = Files([path for listed in tables for path in image_paths(listed, finder)])
        return list_rows(tables, images, columns, options)

    def read_for_cache() -> tuple[Any, list[str]]:
        """Which file a name means can change only if a folder gains or loses an entry."""
        listing, images = read()
        folders = {*map(str, finder.folders), *map(os.path.dirname, images.paths)}
        folders |= {str(base) for file in files.values() for base in base_folders(file, finder)}
        return (listing, images.paths), [*map(str, files.values()), *sorted(folders)]

    if sum(file.stat().st_size for file in files.values()) < _LARGE:
        return from_listing(*read(), finder.root, columns, options)
    identity = "listing", metadata.version("visionrig"), finder.root, files, path_column, columns, options
    listing, paths = cached_until_changed(identity, read_for_cache)
    return from_listing(Listing(*listing), Files(paths), finder.root, columns, options)


def read_list(file: Path, part: str, finder: Finder, given: Column | None) -> PartTable:
    table = with_box_headings(read_table(file))
    count = partial(finder.count, bases=base_folders(file, finder))
    name = find_path_column(table, given, count)
    has_suffixes = names_image(table.columns[name][:1])
    # Ids without a suffix cannot be told from a heading, except by their leading to an image.
    if table.heading_line and not has_suffixes and name != "1" and count([name]):
        return PartTable(part, table.without_heading(), str(list(table.columns).index(name) + 1))
    return PartTable(part, table, name)


def image_paths(listed: PartTable, finder: Finder) -> list[str]:
    table = listed.table
    if "" in listed.names:
        raise UserError(
            f"{table.place(listed.names.index(''))}: expected a path and a label, but there is no path."
        )
    paths = locate_images(listed, listed.names, finder)
    if not any(map(os.path.exists, paths)):
        missing = (f"line {line}: {name}" for line, name in zip(table.lines, listed.names, strict=True))
        raise UserError(
            f"None of the images in the column '{listed.path_column}' of {table.source} is below "
            f"{finder.root}. Set dataset.root to their folder, or dataset.path_column to another column."
            + indented(missing, 3)
        )
    return paths


def locate_images(listed: PartTable, names: Sequence[str], finder: Finder) -> list[str]:
    bases = base_folders(listed.table.source, finder)
    return finder.locate(names, bases, listed.table.source, hints=(bases[-1].name, listed.part))


def base_folders(file: Path, finder: Finder) -> list[Path]:
    """Paths start at the root, at the table, or in a folder named after it, as in MNIST-M and ImageCLEF."""
    own_folder = re.sub(r"(_labels|_?list)$", "", file.stem, flags=re.IGNORECASE)
    in_part = [file.parent] if part_in(file.parent.name) and file.parent.parent == finder.root else []
    return [*in_part, finder.root, file.parent, finder.root / own_folder]


def _locate_table(name: str, root: Path | None, part: str) -> Path:
    path = Path(name).expanduser()
    places = [path.absolute()] if root is None else [root / path, path.absolute()]
    if found := next(filter(Path.is_file, places), None):
        return found
    raise UserError(f"dataset.{part}: there is no file {places[0]}.")


def tables_in(root: Path) -> dict[str, list[Path]]:
    """Each part's candidates, by the first of these ways of naming them that gives a training table."""
    own = _list_tables(root)
    ways = (
        lambda: [(part_named(file.stem), file) for file in own if file.suffix.lower() in TEXT],
        lambda: [(part_in(file.stem), file) for file in own],
        lambda: [
            (part, file) for part, folder in part_folders(root).items() for file in _list_tables(folder)
        ],
        lambda: [(part_in(file.stem) or "train", file) for file in own],
    )
    return next((found for way in ways if "train" in (found := group_by_part(way()))), {})


def _list_tables(folder: Path) -> list[Path]:
    files = [file for file in files_in(folder, *TABLES) if not _NO_LISTS.search(file.name)]
    return [file for file in files if len(files) <= _MOST_TRIED or part_named(file.stem)]
