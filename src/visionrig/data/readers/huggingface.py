"""A local copy of a set from the Hugging Face Hub: Parquet with embedded images, or a folder of images."""

import json
import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from visionrig.data.imageset import ImageSet
from visionrig.data.readers.labels import label_text
from visionrig.data.readers.lists import lists
from visionrig.data.readers.reading import Reading, Wish, are_small
from visionrig.data.readers.shards import Index, by_part, gathered, index_of
from visionrig.data.readers.tabular import Listed, from_tables, table_readings
from visionrig.data.readers.tree import any_files, existing_folder, has_files
from visionrig.data.stores.encoded import ParquetMembers, embedded_images
from visionrig.data.subset import relabel
from visionrig.data.tables.columns import Column, Columns
from visionrig.data.tables.formats import open_parquet, plain_columns
from visionrig.data.tables.objects import CLASS_KEYS
from visionrig.data.tables.table import cell_text
from visionrig.data.targets.labels import LABELS
from visionrig.data.text import read_text
from visionrig.errors import UserError, some, suggest
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_LARGEST_GROUP = 1 << 30  # bytes; a row group is the least that Parquet can read
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def huggingface(
    root: str,
    path_column: Column | None = None,
    label_column: Column | list[Column] | None = None,
    part_column: Column | None = None,
    group_column: Column | None = None,
    separator: str | None = None,
    skip_unreadable: bool = False,
    classes: Names | None = None,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    top, parts = _shards(Path(root).expanduser().absolute())
    columns = Columns(label_column, part_column, group_column, separator)
    if not parts:
        if (first := next(any_files(top, _METADATA, depth=2), None)) is None:
            raise UserError(
                f"{top} has neither Parquet files nor a metadata.csv. For class folders, use dataset=folder. "
                "For a set from save_to_disk, write each split with to_parquet."
            )
        # The metadata lie in each part's folder, or above all the images.
        folder = Path(first).parent
        folder = folder.parent if folder != top and has_files(folder.parent, _METADATA, depth=1) else folder
        settings = path_column, label_column, part_column, group_column, separator, value_range, target_kind
        return lists(str(folder), None, None, None, classes, skip_unreadable, True, *settings)
    listed, images, names = _read(top, parts, path_column)
    if (images.places[:, 1] < 0).any():
        log.info(
            "data: these shards are compressed, so each image takes its whole row group to read. "
            "For photos, loader.cache=256 is much faster."
        )
    data = from_tables(listed, images, top, columns, target_kind, classes, skip_unreadable, value_range)
    order = {name: number for number, name in enumerate(names.get(data.table.get("labels", [""])[0], ()))}
    return (
        relabel(data, sorted(data.classes, key=order.__getitem__))
        if set(data.classes) <= set(order)
        else data
    )


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """A folder with a metadata.csv is left to the reader of lists."""
    first = str(path) if path.is_file() else next(any_files(path, (".parquet",), depth=1), "")
    if not first.endswith(".parquet") or not _image_columns(Path(first)):
        return []
    try:
        top, parts = _shards(path)
    except UserError:  # Each of its folders is a set.
        return []
    listed, images, _ = _read(top, parts, wish.settings.get("path_column"))
    small = are_small(map(images.read, range(min(16, len(images.paths)))))
    return table_readings(listed, Reading("huggingface", path, LABELS.name, small=small), wish)


def _shards(path: Path) -> tuple[Path, dict[str, list[Path]]]:
    if path.suffix == ".parquet" and path.is_file():
        return path.parent, {"train": [path]}
    top = existing_folder(path)
    files = [each for each in any_files(top, (".parquet",)) if not each.endswith(_METADATA)]
    return top, by_part(top, files) if files else {}


def _read(
    top: Path, parts: Mapping[str, Sequence[Path]], given: Column | None
) -> tuple[list[Listed], ParquetMembers, dict[str, list[str]]]:
    """The tables, with names in place of class numbers; the images; and each column's class names."""
    first = parts["train"][0]
    found = _image_columns(first)
    if not found:
        raise UserError(f"{first} has no embedded images. For a table of file names, use dataset=list.")
    if given is not None and given not in found:
        raise UserError(f"dataset.path_column: {first} has no images in '{given}'. {suggest(given, found)}")
    if len(found := [str(given)] if given else found) > 1:
        raise UserError(f"{first} has images in {some(found)}. Choose one with dataset.path_column=…")
    listed, *members = gathered(parts, lambda shard: index_of(shard, found[0], partial(_index, found[0])))
    names = _class_names(first, top)
    for table in (each.table for each in listed):
        for column in names.keys() & table.columns.keys():
            cells = table.columns[column]
            named = {cell: cell_text(_named(_value(cell), names[column])) for cell in set(cells)}
            cells[:] = map(named.__getitem__, cells)
    return listed, ParquetMembers(*members, found[0]), names  # type: ignore[arg-type, call-arg]


def _image_columns(shard: Path) -> list[str]:
    with open_parquet(shard) as parquet:
        kinds = {each.name: str(each.type) for each in parquet.schema_arrow}
    return [name for name, kind in kinds.items() if "binary" in kind and "list" not in kind]


def _index(column: str, shard: Path) -> Index:
    """Newer shards keep their images uncompressed. Each can then be found in the file, and read by itself."""
    places: list[tuple[int, int]] = []
    if column not in _image_columns(shard):
        raise UserError(f"{shard} has no images in the column '{column}', as the first shard has.")
    with open_parquet(shard) as parquet, shard.open("rb") as file:
        try:
            for group in range(parquet.num_row_groups):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    places += _places(parquet, column, group, content, shard)
            columns = plain_columns(parquet)
        except (OSError, ValueError) as error:
            raise UserError(f"{shard} is damaged: {error}") from None
    return Index(list(map(str, range(len(places)))), np.array(places, np.int64).reshape(-1, 2), columns)


def _places(parquet: Any, column: str, group: int, content: mmap.mmap, shard: Path) -> list[tuple[int, int]]:
    about = parquet.metadata.row_group(group)
    chunks = map(about.column, range(about.num_columns))
    chunk = next(each for each in chunks if each.path_in_schema in (column, f"{column}.bytes"))
    if chunk.total_uncompressed_size > _LARGEST_GROUP:
        raise UserError(
            f"{shard} has a row group of {chunk.total_uncompressed_size / 1e9:.1f} GB; the limit is 1 GB. "
            "Write it again with about 100 rows in a group, as the datasets library does."
        )
    first = start = chunk.dictionary_page_offset or chunk.data_page_offset
    places, end = [], first + chunk.total_compressed_size
    for row, image in enumerate(embedded_images(parquet, column, group)):
        if not image.is_valid:
            raise UserError(f"{shard}: some images are only named, not embedded. Use dataset=list.")
        found = content.find(data := image.as_py(), start, end) if chunk.compression == "UNCOMPRESSED" else -1
        places.append((found, len(data)) if found >= 0 else (-1 - group, row))
        start = found + len(data) if found >= 0 else start
    return places


def _class_names(shard: Path, top: Path) -> dict[str, list[str]]:
    """By column, from the shard's schema, or else from the data card."""
    with open_parquet(shard) as parquet:
        notes = (parquet.schema_arrow.metadata or {}).get(b"huggingface")
    features = {}
    with suppress(UserError, yaml.YAMLError, LookupError, TypeError, ValueError):
        if notes:
            features = json.loads(notes)["info"]["features"]
        else:
            card = yaml.load(read_text(top / "README.md").split("---")[1], yaml.BaseLoader)
            features = {each["name"]: each for each in card["dataset_info"]["features"]}
    return {column: names for column, feature in features.items() if (names := _names_in(feature))}


def _names_in(feature: Any) -> list[str]:
    """Those of a ClassLabel, by itself, in a list or among the fields of objects."""
    if isinstance(feature, list):
        return _names_in(feature[0])
    if not isinstance(feature, dict):
        return []
    if names := feature.get("names"):
        return list(map(label_text, names.values() if isinstance(names, dict) else names))
    keys = "feature", "dtype", "sequence", "list", "class_label", *CLASS_KEYS
    inner = (feature[key] for key in keys if key in feature)
    return _names_in(next(inner, None))


def _named(value: Any, names: Sequence[str]) -> Any:
    """With names in place of class numbers. −1 stands for no label."""
    if isinstance(value, list):
        return [_named(each, names) for each in value]
    if isinstance(value, dict):
        return {key: _named(each, names) if key in CLASS_KEYS else each for key, each in value.items()}
    return (
        names[value] if isinstance(value, int) and 0 <= value < len(names) else None if value == -1 else value
    )


def _value(cell: str) -> Any:
    with suppress(ValueError):
        return json.loads(cell)
    return cell
