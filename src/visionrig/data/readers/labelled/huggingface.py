"""A local copy of a set from the Hugging Face Hub: Parquet with embedded images, or images with metadata."""

import json
import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from visionrig.data.files import any_files, has_files, read_text
from visionrig.data.imageset import ImageSet
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.readers.labelled.lists import read_lists
from visionrig.data.readers.labelled.shards import Index, find_shards, index_shards
from visionrig.data.readers.labelled.tabular import from_tables
from visionrig.data.stores.images import Members, ParquetMembers, embedded_images
from visionrig.data.subset import relabel
from visionrig.data.tables.columns import Column, Columns, PartTable, takes_columns
from visionrig.data.tables.formats import open_parquet, plain_columns
from visionrig.data.tables.table import cell_text
from visionrig.data.tables.targets import CLASS_KEYS
from visionrig.data.targets.labels import distinct_names, label_text
from visionrig.errors import UserError, some, suggest
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

PARQUET = (".parquet",)
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_LARGEST_GROUP = 1 << 30  # bytes; a row group is the least that Parquet can read


@takes_columns
def huggingface(
    root: str,
    path_column: Column | None = None,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    **columns: Any,
) -> ImageSet:
    options = ReadOptions(skip_unreadable, value_range, classes)
    top, parts = find_shards(root, PARQUET, {"train": train, "val": val, "test": test})
    if not parts:
        if train or val or test:
            raise UserError("dataset.train, .val and .test name splits of Parquet shards. Use dataset=list.")
        return read_lists(_folder_of_metadata(top), {}, path_column, Columns(**columns), options)
    tables, images, class_names = read_parquet_shards(top, parts, path_column)
    if (images.places[:, 1] < 0).any():
        log.info(
            "data: these shards are compressed, so each image takes its whole row group to read. "
            "For photos, loader.cache=256 is much faster."
        )
    data = from_tables(tables, images, top, Columns(**columns), options)
    hub_names = class_names.get(data.table.get("labels", [""])[0], [])
    used = set(data.classes)
    return relabel(data, [name for name in hub_names if name in used]) if used <= set(hub_names) else data


def _folder_of_metadata(top: Path) -> Path:
    """The metadata lie in each part's folder, or above all the images."""
    first = next(any_files(top, _METADATA, depth=2), None)
    if first is None:
        raise UserError(
            f"{top} has neither Parquet files nor a metadata.csv. For class folders, use dataset=folder. "
            "For a set from save_to_disk, write each split with to_parquet."
        )
    folder = Path(first).parent
    return folder.parent if folder != top and has_files(folder.parent, _METADATA, depth=1) else folder


def read_parquet_shards(
    top: Path, parts: Mapping[str, Sequence[Path]], given: Column | None
) -> tuple[list[PartTable], Members, dict[str, list[str]]]:
    """The tables, with names in place of class numbers; the images; and each column's class names."""
    first = parts["train"][0]
    found = image_columns(first)
    if not found:
        raise UserError(f"{first} has no embedded images. For a table of file names, use dataset=list.")
    if given is not None and given not in found:
        raise UserError(f"dataset.path_column: {first} has no images in '{given}'. {suggest(given, found)}")
    if not given and len(found) > 1:
        raise UserError(f"{first} has images in {some(found)}. Choose one with dataset.path_column=…")
    column = str(given or found[0])
    tables, images = index_shards(parts, partial(_index_parquet, column), column)
    class_names = _read_class_names(first, top)
    for listed in tables:
        for heading in class_names.keys() & listed.table.columns.keys():
            cells = listed.table.columns[heading]
            named = {cell: _name_cell(cell, class_names[heading]) for cell in set(cells)}
            cells[:] = [named[cell] for cell in cells]
    return tables, ParquetMembers(images.paths, images.shards, images.places, column), class_names


def image_columns(shard: Path) -> list[str]:
    with open_parquet(shard) as parquet:
        kinds = {field.name: str(field.type) for field in parquet.schema_arrow}
    return [name for name, kind in kinds.items() if "binary" in kind and "list" not in kind]


def _index_parquet(column: str, shard: Path) -> Index:
    """Newer shards keep their images uncompressed. Each can then be found in the file, and read by itself."""
    places: list[tuple[int, int]] = []
    if column not in image_columns(shard):
        raise UserError(f"{shard} has no images in the column '{column}', as the first shard has.")
    with open_parquet(shard) as parquet, shard.open("rb") as file:
        for group in range(parquet.num_row_groups):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                places += _find_images(parquet, column, group, content, shard)
        columns = plain_columns(parquet)
    return list(map(str, range(len(places)))), np.array(places, np.int64), columns


def _find_images(
    parquet: Any, column: str, group: int, content: mmap.mmap, shard: Path
) -> list[tuple[int, int]]:
    about = parquet.metadata.row_group(group)
    chunks = map(about.column, range(about.num_columns))
    chunk = next(chunk for chunk in chunks if chunk.path_in_schema in (column, f"{column}.bytes"))
    if chunk.total_uncompressed_size > _LARGEST_GROUP:
        raise UserError(
            f"{shard} has a row group of {chunk.total_uncompressed_size / 1e9:.1f} GB; the limit is 1 GB. "
            "Write it again with about 100 rows in a group, as the datasets library does."
        )
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    end = start + chunk.total_compressed_size
    places = []
    for row, image in enumerate(embedded_images(parquet, column, group)):
        if not image.is_valid:
            raise UserError(f"{shard}: some images are only named, not embedded. Use dataset=list.")
        data = image.as_py()
        found = content.find(data, start, end) if chunk.compression == "UNCOMPRESSED" else -1
        places.append((found, len(data)) if found >= 0 else (-1 - group, row))
        start = found + len(data) if found >= 0 else start
    return places


def _read_class_names(shard: Path, top: Path) -> dict[str, list[str]]:
    """By column, from the shard's schema, or else from the data card."""
    with open_parquet(shard) as parquet:
        notes = (parquet.schema_arrow.metadata or {}).get(b"huggingface")
    features = {}
    with suppress(UserError, yaml.YAMLError, LookupError, TypeError, ValueError):
        if notes:
            features = json.loads(notes)["info"]["features"]
        else:
            card = yaml.load(read_text(top / "README.md").split("---")[1], yaml.BaseLoader)
            features = {feature["name"]: feature for feature in card["dataset_info"]["features"]}
    return {column: names for column, feature in features.items() if (names := _names_in(feature))}


def _names_in(feature: Any) -> list[str]:
    """Those of a ClassLabel, by itself, in a list or among the fields of objects."""
    if isinstance(feature, list):
        return _names_in(feature[0])
    if not isinstance(feature, dict):
        return []
    if names := feature.get("names"):
        return distinct_names(map(label_text, names.values() if isinstance(names, dict) else names))
    keys = "feature", "dtype", "sequence", "list", "class_label", *CLASS_KEYS
    return next((_names_in(feature[key]) for key in keys if key in feature), [])


def _name_classes(value: Any, names: Sequence[str]) -> Any:
    """With names in place of class numbers. −1 stands for no label."""
    if isinstance(value, list):
        return [_name_classes(item, names) for item in value]
    if isinstance(value, dict):
        return {key: _name_classes(item, names) if key in CLASS_KEYS else item for key, item in value.items()}
    if isinstance(value, int) and 0 <= value < len(names):
        return names[value]
    return None if value == -1 else value


def _name_cell(cell: str, names: Sequence[str]) -> str:
    with suppress(ValueError):
        return cell_text(_name_classes(json.loads(cell), names))
    return cell
