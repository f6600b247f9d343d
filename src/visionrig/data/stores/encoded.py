"""Where the bytes of encoded images lie: each in a file of its own, or inside shards."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

_reading_group = threading.Lock()


@dataclass(frozen=True)
class Files:
    paths: Sequence[str]

    @property
    def on_disk(self) -> Sequence[str]:
        """The files whose change would change an image."""
        return self.paths

    @property
    def identity(self) -> str:
        """What tells these images from others that lie in the same place."""
        return self.paths[0]

    def read(self, row: int) -> bytes:
        with open(self.paths[row], "rb") as file:  # noqa: PTH123 (a Path for each of a million photos is slow)
            return file.read()

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, paths=[self.paths[row] for row in rows.tolist()])


@dataclass(frozen=True)
class InMemory(Files):
    contents: Sequence[bytes]

    def read(self, row: int) -> bytes:
        return self.contents[row]


@dataclass(frozen=True)
class Members(Files):
    """Images that are read from their shards in place. Their `paths` only name them."""

    shards: Sequence[str]
    places: np.ndarray  # [N, 3] of the shard's number, the first byte and the length

    @property
    def on_disk(self) -> Sequence[str]:
        return self.shards

    def read(self, row: int) -> bytes:
        shard, start, length = self.places[row].tolist()
        with Path(self.shards[shard]).open("rb") as file:
            file.seek(start)
            return file.read(length)

    def only(self, rows: np.ndarray) -> Self:
        return replace(super().only(rows), places=self.places[rows])


@dataclass(frozen=True)
class ParquetMembers(Members):
    """An image that its shard has compressed has the place (shard, −1 − its row group, its row in that)."""

    column: str

    @property
    def identity(self) -> str:
        return f"{self.paths[0]} {self.column}"

    def read(self, row: int) -> bytes:
        shard, start, within = self.places[row].tolist()
        if start >= 0:
            return super().read(row)
        file = self.shards[shard]
        with _reading_group:
            images = _row_group(file, Path(file).stat().st_mtime_ns, self.column, -1 - start)
        return images[within].as_py()


def embedded_images(shard: Any, column: str, group: int) -> Any:
    """The bytes of one row group's images, as an Arrow array."""
    images = shard.read_row_group(group, [column], use_threads=False).column(0)
    return images.flatten()[images.type.get_field_index("bytes")] if images.type.num_fields else images


@lru_cache(maxsize=2)
def _row_group(file: str, modified: int, column: str, group: int) -> Any:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file, pre_buffer=False) as shard:
        return embedded_images(shard, column, group)
