"""WebDataset's tar shards. A sample's columns are its small files, by suffix, and the keys in its JSON."""

import json
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from posixpath import basename
from typing import Any

import numpy as np

from visionrig.data.files import read_text
from visionrig.data.imageset import ImageSet
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.readers.labelled.shards import Index, find_shards, index_shards
from visionrig.data.readers.labelled.tabular import from_tables
from visionrig.data.stores.archives import DAMAGE, TAR_ENDINGS, require_whole, uncompressed
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.stores.images import Members
from visionrig.data.subset import relabel
from visionrig.data.tables.columns import Columns, PartTable, takes_columns
from visionrig.data.tables.table import TextTable
from visionrig.data.targets.labels import distinct_names, label_text
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange

_FIELDS = ("cls", "cls2", "label", "class", "index", "id", "txt", "text", "json")
_LONGEST_FIELD = 1 << 16  # bytes


@takes_columns
def webdataset(
    root: str,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    sort_classes: bool = False,
    **columns: Any,
) -> ImageSet:
    top, parts = find_shards(root, TAR_ENDINGS, {"train": train, "val": val, "test": test})
    if not parts:
        raise UserError(f"There are no tar shards in {top}.")
    tables, images = read_tar_shards(parts)
    file = top / "classnames.txt"
    names = distinct_names(map(label_text, read_text(file).rstrip().splitlines())) if file.is_file() else []
    by_number = {str(number): name for number, name in enumerate(names)}
    for cells in (listed.table.columns.get("cls", []) for listed in tables):
        cells[:] = [by_number.get(cell, cell) for cell in cells]
    options = ReadOptions(skip_unreadable, value_range, classes)
    data = from_tables(tables, images, top, Columns(**columns), options)
    return relabel(data, names) if set(data.classes) <= set(names) and not sort_classes else data


def read_tar_shards(parts: Mapping[str, Sequence[Path]]) -> tuple[list[PartTable], Members]:
    return index_shards(parts, _index_tar, "tar")


def _index_tar(shard: Path) -> Index:
    names, places, records = [], [], []
    try:
        with tarfile.open(uncompressed(shard), "r:") as tar:
            for key, files in tar_samples(tar):
                images = [member for ending, member in files.items() if f".{ending}".endswith(SUFFIXES)]
                if len(images) != 1:
                    raise UserError(f"{shard}: the sample {key} must have one image, but has {some(files)}.")
                names.append(images[0].name)
                places.append((images[0].offset_data, images[0].size))
                records.append(_read_fields(tar, files))
            require_whole(tar)
    except (*DAMAGE, OSError) as error:
        raise UserError(f"{shard} is damaged, or is no tar file: {error}.") from None
    return names, np.array(places, np.int64), TextTable.of_records(shard, records).columns


def tar_samples(tar: tarfile.TarFile) -> Iterator[tuple[str, dict[str, tarfile.TarInfo]]]:
    """Each sample's key, and its files by what follows the first dot in their names."""

    def split(member: tarfile.TarInfo) -> tuple[str, str]:
        folder, slash, name = member.name.rpartition("/")
        stem, _, ending = name.partition(".")
        return folder + slash + stem, ending.lower()

    files = (file for file in tar if file.isfile() and not basename(file.name).startswith((".", "__")))
    for key, members in groupby(files, lambda member: split(member)[0]):
        yield key, {split(member)[1]: member for member in members}


def _read_fields(tar: tarfile.TarFile, files: dict[str, tarfile.TarInfo]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for ending, member in files.items():
        is_field = ending.rpartition(".")[2] in _FIELDS and member.size <= _LONGEST_FIELD
        if is_field and (file := tar.extractfile(member)):
            value = json.load(file) if ending.endswith("json") else file.read().decode(errors="replace")
            record |= value if isinstance(value, dict) else {ending: value}
    return record
