"""WebDataset's tar shards, in which the files of one sample follow each other and share their first name."""

import json
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.data.readers.archives import DAMAGE, require_whole, through_archives
from visionrig.data.readers.reading import Reading, Wish, are_small
from visionrig.data.readers.shards import Index, by_part, gathered, index_of
from visionrig.data.readers.tabular import from_tables, table_readings
from visionrig.data.readers.tree import any_files, existing_folder
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.stores.encoded import Members
from visionrig.data.tables.columns import Column, Columns
from visionrig.data.tables.table import Table
from visionrig.data.targets.labels import LABELS
from visionrig.data.text import read_text
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange

_FIELDS = ("cls", "cls2", "label", "class", "index", "id", "txt", "text", "json")
_LONGEST_FIELD = 1 << 16  # bytes


def webdataset(
    root: str,
    label_column: Column | list[Column] | None = None,
    part_column: Column | None = None,
    group_column: Column | None = None,
    separator: str | None = None,
    skip_unreadable: bool = False,
    classes: Names | None = None,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """A sample's columns are its small files, by suffix, and the keys in its JSON file."""
    path = Path(root).expanduser().absolute()
    top, parts = _shards(path if path.suffix.lower() == ".tar" and path.is_file() else through_archives(path))
    listed, *members = gathered(parts, _cached_index)
    if (file := top / "classnames.txt").is_file():
        names = {str(number): line.strip() for number, line in enumerate(read_text(file).splitlines())}
        for cells in (each.table.columns.get("cls", []) for each in listed):
            cells[:] = [names.get(cell, cell) for cell in cells]
    columns = Columns(label_column, part_column, group_column, separator)
    images = Members(*members)  # type: ignore[arg-type]
    return from_tables(listed, images, top, columns, target_kind, classes, skip_unreadable, value_range)


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """A tar file of class folders is an archive, and not a shard."""
    first = str(path) if path.is_file() else next(any_files(path, (".tar",), depth=1), "")
    if not first.lower().endswith(".tar"):
        return []
    is_shard = False
    with suppress(*DAMAGE, OSError), tarfile.open(first, "r:") as tar:
        endings = [set(files) for _, files in islice(_samples(tar), 3)]
        is_shard = bool(endings) and all(
            each & {"cls", "cls2", "json", "txt"} and _images(each) for each in endings
        )
        # A lone archive of images and their annotations looks the same.
        is_shard &= (
            path.is_dir() or wish.dataset == "webdataset" or "txt" not in endings[0] or "cls" in endings[0]
        )
    if not is_shard:
        return []
    listed, *members = gathered(_shards(path)[1], _cached_index)
    images = Members(*members)  # type: ignore[arg-type]
    small = are_small(map(images.read, range(min(16, len(images.paths)))))
    return table_readings(listed, Reading("webdataset", path, LABELS.name, small=small), wish)


def _shards(path: Path) -> tuple[Path, dict[str, list[Path]]]:
    if path.is_file():
        return path.parent, {"train": [path]}
    if not (files := list(any_files(top := existing_folder(path), (".tar",)))):
        raise UserError(
            f"There are no .tar shards in {top}. Compressed ones cannot be read in place: gunzip them."
        )
    return top, by_part(top, files)


def _cached_index(shard: Path) -> Index:
    return index_of(shard, "tar", _index)


def _index(shard: Path) -> Index:
    names, places, records = [], [], []
    try:
        with tarfile.open(shard, "r:") as tar:
            for key, files in _samples(tar):
                if len(images := _images(files)) != 1:
                    raise UserError(f"{shard}: the sample {key} must have one image, but has {some(files)}.")
                names.append((image := files[images[0]]).name)
                places.append((image.offset_data, image.size))
                records.append(_fields(tar, files))
            require_whole(tar)
    except (*DAMAGE, OSError) as error:
        raise UserError(f"{shard} is damaged, or is no uncompressed tar file: {error}.") from None
    return Index(names, np.array(places, np.int64).reshape(-1, 2), Table.of_records(shard, records).columns)


def _samples(tar: tarfile.TarFile) -> Iterator[tuple[str, dict[str, tarfile.TarInfo]]]:
    """Each sample's key, and its files by what follows the first dot in their names."""

    def split(member: tarfile.TarInfo) -> tuple[str, str]:
        folder, slash, name = member.name.rpartition("/")
        stem, _, ending = name.partition(".")
        return folder + slash + stem, ending.lower()

    files = (
        each for each in tar if each.isfile() and not each.name.rpartition("/")[2].startswith((".", "__"))
    )
    for key, members in groupby(files, lambda each: split(each)[0]):
        yield key, {split(each)[1]: each for each in members}


def _images(endings: Any) -> list[str]:
    return [each for each in endings if f".{each}".endswith(SUFFIXES)]


def _fields(tar: tarfile.TarFile, files: dict[str, tarfile.TarInfo]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for ending, member in files.items():
        if (
            ending.rpartition(".")[2] in _FIELDS
            and member.size <= _LONGEST_FIELD
            and (file := tar.extractfile(member))
        ):
            value = json.load(file) if ending.endswith("json") else file.read().decode(errors="replace")
            record |= value if isinstance(value, dict) else {ending: value}
    return record
