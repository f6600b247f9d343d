"""What Parquet and tar shards have in common: which of them make which part, and their indexes.

Each shard is indexed once, by itself. Its images are then read in place, and the rest becomes a table.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.data.files import (
    any_files,
    existing_folder,
    group_by_part,
    natural_order,
    part_in,
    part_named,
    words,
)
from visionrig.data.imageset import PARTS, UNLABELLED_PART
from visionrig.data.stores import cache
from visionrig.data.stores.archives import through_archives, uncompressed
from visionrig.data.stores.images import Members
from visionrig.data.tables.columns import PartTable
from visionrig.data.tables.table import TextTable
from visionrig.errors import UserError, some, suggest
from visionrig.system.console import log, progress_bar

# One shard's images: their names, their [N, 2] places as `Members` has them, and their columns.
Index = tuple[list[str], np.ndarray, Mapping[str, list[str]]]

_NUMBER = re.compile(r"[-_]?\d+(-of-\d+(-[0-9a-f]+)?)?$")


def find_shards(
    root: str | Path, endings: tuple[str, ...], settings: Mapping[str, Any]
) -> tuple[Path, dict[str, list[Path]]]:
    """The top folder and each part's shards. The `settings` train, val and test may each name a split."""
    named = {part: settings[part] for part in PARTS if settings.get(part)}
    path = Path(root).expanduser().absolute()
    if not (path.name.lower().endswith(endings) and path.is_file()):  # A tar shard is not to be unpacked.
        path = through_archives(path)
    if path.is_file():
        if named:
            raise UserError(f"dataset.{min(named)} names a split, but {path} is one shard. Give its folder.")
        return path.parent, {"train": [path]}
    top = existing_folder(path)
    found = sorted(any_files(top, endings), key=natural_order)
    files = [Path(file) for file in found if not file.endswith("metadata.parquet")]
    parts = _assign_parts(top, files, named) if files else {}
    folders = dict.fromkeys(file.parent for file in parts.get("train", ()))
    if len(folders) > 1:
        raise UserError(
            f"There are training shards in each of {some(folders, 5)}. Set dataset.root to one set."
        )
    return top, parts


def _assign_parts(top: Path, files: Sequence[Path], named: Mapping[str, str]) -> dict[str, list[Path]]:
    """A set may have further splits, which are not for training."""
    splits = defaultdict(list)
    for file in files:
        splits[_split_of(file.relative_to(top))].append(file)
    for part, name in named.items():
        if name not in splits:
            raise UserError(f"dataset.{part}: {top} has no split '{name}'. {suggest(name, splits)}")
    if len(set(named.values())) < len(named):
        raise UserError("dataset.train, dataset.val and dataset.test must name different splits.")
    exact = set(map(part_named, splits))
    parts = {name: part for part, name in named.items()}
    for name in splits.keys() - parts.keys():
        own = UNLABELLED_PART if {"unlabeled", "unlabelled"} & set(words(name)) else part_in(name)
        if own and own not in named and (part_named(name) or own not in exact):
            parts[name] = own
    others = [name for name in splits if name not in parts]
    if "train" not in parts.values():
        # The Hub numbers the shards of each split. Other names may only tell the pieces of one set apart.
        are_splits = len(splits) > 1 and any("-of-" in file.name for file in files)
        if are_splits or not others:
            raise UserError(
                f"{top} has no split for training, among {some(splits)}. Name it in dataset.train."
            )
        parts |= dict.fromkeys(others, "train")
    elif others:
        log.info(f"data: not using the splits {some(others)}. dataset.val or dataset.test can name one.")
    return group_by_part((parts.get(_split_of(file.relative_to(top))), file) for file in files)


def _split_of(shard: Path) -> str:
    """Its name without its number, unless that says nothing and a folder's name does."""
    stem = _NUMBER.sub("", shard.name.partition(".")[0])
    folders = list(reversed(shard.parent.parts))
    is_named = "-of-" in shard.name and stem not in ("", "data")
    return stem if is_named else next(filter(part_in, [stem, *folders]), stem or "".join(folders[:1]))


def index_shards(
    parts: Mapping[str, Sequence[Path]], make_index: Callable[[Path], Index], cache_key: str
) -> tuple[list[PartTable], Members]:
    """A table for each part, and the images of all of them."""
    tables, paths, places = [], [], []
    shards: list[str] = []
    with progress_bar("Indexing shards", sum(map(len, parts.values()))) as advance:
        for part, files in parts.items():
            columns: dict[str, list[str]] = {}
            count = 0
            for file in files:
                identity = "shard index", str(file), cache_key
                index = cache.cached_value(identity, partial(make_index, file), cache.stamp([file]))
                names, own_places, own_columns = index
                for name in {**columns, **own_columns}:
                    if name not in columns:
                        columns[name] = [""] * count
                    columns[name] += own_columns.get(name) or [""] * len(names)
                count += len(names)
                paths += [f"{file}/{name}" for name in names]
                places.append(np.column_stack([np.full(len(names), len(shards)), own_places.reshape(-1, 2)]))
                shards.append(str(uncompressed(file)))
                advance(1)
            source = files[0]
            if len(files) > 1:
                source = source.with_name(f"{source.name} and the other {part} shards")
            if not count:
                raise UserError(f"There are no images in {source}.")
            tables.append(PartTable(part, TextTable(source, columns, range(1, count + 1))))
    return tables, Members(paths, shards, np.concatenate(places))
