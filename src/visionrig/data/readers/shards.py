"""What the readers of Parquet and tar shards share. Each shard is indexed once, by itself."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from visionrig.data.imageset import PARTS, UNLABELLED_PART
from visionrig.data.readers.tabular import Listed
from visionrig.data.readers.tree import natural_order, part_in, words
from visionrig.data.stores import cache
from visionrig.data.tables.table import Table
from visionrig.errors import UserError, some
from visionrig.system.console import progress_bar


@dataclass(frozen=True)
class Index:
    names: list[str]  # of the images
    places: np.ndarray  # [N, 2], as `Members` has them after the shard's number
    columns: Mapping[str, list[str]]


def by_part(root: Path, files: Sequence[str]) -> dict[str, list[Path]]:
    """By a word in each shard's name or in its folders'. A shard without one is for training."""
    found: dict[str, list[Path]] = {part: [] for part in (*PARTS, UNLABELLED_PART)}
    for file in map(Path, sorted(files, key=natural_order)):
        names = file.relative_to(root).parts[::-1]
        is_spare = {"unlabeled", "unlabelled"} & set(words(" ".join(names)))
        found[UNLABELLED_PART if is_spare else next(filter(None, map(part_in, names)), "train")].append(file)
    if len(folders := dict.fromkeys(each.parent for each in found["train"])) > 1:
        raise UserError(
            f"There are training shards in each of {some(folders, 5)}. Set dataset.root to one set."
        )
    if not found["train"]:
        raise UserError(
            f"{root} has no shards for training. Their names must have no other part's name in them."
        )
    return {part: each for part, each in found.items() if each}


def index_of(shard: Path, options: object, make: Callable[[Path], Index]) -> Index:
    def build(folder: Path) -> None:
        index = make(shard)
        np.save(folder / "places.npy", index.places)
        (folder / "index.json").write_text(json.dumps([index.names, index.columns]))

    folder = cache.cached(("shard", str(shard), options), cache.stamp([shard]), build)
    names, columns = cache.load(folder / "index.json")
    return Index(names, np.array(cache.load(folder / "places.npy")), columns)


def gathered(
    parts: Mapping[str, Sequence[Path]], index: Callable[[Path], Index]
) -> tuple[list[Listed], list[str], list[str], np.ndarray]:
    """A table for each part, and then the paths, the shards and the places that `Members` takes."""
    listed, paths, shards, places = [], list[str](), list[str](), []
    with progress_bar("Indexing shards", sum(map(len, parts.values()))) as advance:
        for part, files in parts.items():
            columns: dict[str, list[str]] = {}
            count = 0
            for file in files:
                own = index(file)
                for name in {**columns, **own.columns}:
                    if name not in columns:
                        columns[name] = [""] * count
                    columns[name] += own.columns.get(name) or [""] * len(own.names)
                count += len(own.names)
                paths += [f"{file}/{name}" for name in own.names]
                places.append(np.column_stack([np.full(len(own.names), len(shards)), own.places]))
                shards.append(str(file))
                advance(1)
            source = (
                files[0]
                if len(files) == 1
                else files[0].with_name(f"{files[0].name} and the other {part} shards")
            )
            if not count:
                raise UserError(f"There are no images in {source}.")
            listed.append(Listed(part, Table(source, columns, range(1, count + 1)), None))
    return listed, paths, shards, np.concatenate(places)
