"""One way to read a download."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from visionrig.augment.placement import Size
from visionrig.data.readers.image_files import SMALL_SIDE
from visionrig.data.stores.decode import decode
from visionrig.errors import UnreadableImage

T = TypeVar("T")

ENOUGH_FROM_SCRATCH = 20_000  # small images


@dataclass(frozen=True)
class Constraints:
    """What the command has already said."""

    kind: str | None = None  # of target, if it has chosen a task
    dataset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the dataset


@dataclass(frozen=True)
class Candidate:
    dataset: str  # the option
    root: Path
    kind: str  # of target
    settings: Mapping[str, Any] = field(default_factory=dict)
    small: bool = False  # whether all its images have one small size
    count: int = 0  # of its images, as far as `is_large` needs to know
    follows_folders: bool = False  # whether a table's labels only repeat the names of its images' folders
    is_doubtful: bool = False  # whether its labels could as well be tags or numbers
    has_outlines: bool = False  # whether its objects could be learnt as instances too
    replaces: str = ""  # the option of another candidate for the same files, which this one rules out

    @property
    def is_large(self) -> bool:
        return self.count > ENOUGH_FROM_SCRATCH


def with_named_file(files: dict[str, list[Path]], path: Path) -> dict[str, list[Path]]:
    """If `path` is a file, it is the training part. The other parts stay if it was found along with them."""
    if not path.is_file():
        return files
    return (files if path in files.get("train", ()) else {}) | {"train": [path]}


def choices_of_files(files: Mapping[str, list[T]]) -> list[dict[str, T]]:
    """One choice for each training file, together with the other parts that have just one file."""
    others = {part: own[0] for part, own in files.items() if part != "train" and len(own) == 1}
    return [{"train": file} | others for file in files.get("train", ())]


def name_files(files: Mapping[str, Path], root: Path) -> dict[str, str]:
    """The settings `train`, `val` and `test`."""
    return {part: file.relative_to(root).as_posix() for part, file in files.items()}


def are_small(samples: Iterable[str | bytes]) -> bool:
    size = common_size(samples)
    return size is not None and max(size) <= SMALL_SIDE


def common_size(samples: Iterable[str | bytes]) -> Size | None:
    sizes = set()
    for sample in samples:
        with suppress(UnreadableImage):
            sizes.add(decode(sample, shrink=8)[1])
    return sizes.pop() if len(sizes) == 1 else None
