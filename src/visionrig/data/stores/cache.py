"""Results worth keeping between runs. Any of it can be deleted at any time when nothing runs."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike
from platformdirs import user_cache_path

from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.stores.images import ArrayImages
from visionrig.errors import UserError
from visionrig.system.console import log, recording_log
from visionrig.system.storage import changed_at, rename
from visionrig.system.threads import in_threads

_VERSION = 2  # Raise this whenever something that is cached would come out differently.
_LENGTH_BYTES = 4
_TIMES = 1 << 63  # that 64 bits hold. A camera without a clock may date its files beyond them.
_ARRAY = "\0array"  # In cached JSON, an object with this key stands for the array in the file that it names.


def cache_root() -> Path:
    return Path(os.environ.get("VISIONRIG_CACHE") or user_cache_path("visionrig") / "decoded").expanduser()


def stamp(files: Iterable[str | Path]) -> str:
    """Changes when a file is added, removed, renamed, resized or written to."""
    return stamp_with_time(files)[0]


def stamp_with_time(files: Iterable[str | Path]) -> tuple[str, int]:
    """Also when the last of them was changed, by the clock of their own file system."""
    names = list(map(str, files))
    facts = np.fromiter(chain.from_iterable(map(_describe, names)), np.int64).reshape(-1, 3)
    return digest_of("\0".join(names), facts.ravel()), int(facts[:, 2].max(initial=0))


def _describe(file: str) -> tuple[int, int, int]:
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path for each of a million photos is slow)
    except OSError:
        return -1, 0, 0
    return status.st_size, status.st_mtime_ns % _TIMES, changed_at(status)


def cached(identity: object, state: str, build: Callable[[Path], None], *, resumes: bool = False) -> Path:
    """The folder that `build` filled for this identity in this state. It replaces any other state's.

    With `resumes`, `build` finds what it had written when it was interrupted, and goes on from there.
    """
    folder = _home(identity) / digest_of(state)[:24]
    if folder.exists():
        return folder
    with _locking(folder.parent):
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}-partial")
            for stale in list(filter(Path.is_dir, folder.parent.iterdir())):
                if not (resumes and stale == partial):
                    _discard(stale)
            _build_whole(partial, folder, build, resumes)
    return folder


def _home(identity: object) -> Path:
    return cache_root() / digest_of(repr((_VERSION, identity)))[:24]


@contextmanager
def _locking(home: Path) -> Iterator[None]:
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            yield
    except OSError as error:
        raise UserError(
            f"Cannot fill the cache in {cache_root()}: {error}. "
            "Set VISIONRIG_CACHE to a folder that can be written to, and that has room."
        ) from None


def _discard(folder: Path) -> None:
    """Windows keeps a file that a process has mapped. It then refuses the renaming, so the rest stays too."""
    with suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_suffix(".stale")))


def _build_whole(partial: Path, folder: Path, build: Callable[[Path], None], resumes: bool) -> None:
    partial.mkdir(exist_ok=True)
    try:
        build(partial)
        for path in filter(Path.is_file, partial.iterdir()):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        rename(partial, folder)
    except BaseException as error:
        if not (resumes and isinstance(error, KeyboardInterrupt)):
            shutil.rmtree(partial, ignore_errors=True)
        raise


def load(path: Path) -> Any:
    """A cached JSON value, or a cached array, mapped so that processes share one copy."""

    def load_array(value: dict[str, Any]) -> Any:
        return load(path.with_name(value[_ARRAY])) if _ARRAY in value else value

    try:
        if path.suffix == ".json":
            return json.loads(path.read_bytes(), object_hook=load_array)
        return np.asarray(np.load(path, "r"))
    except (OSError, ValueError, EOFError) as error:
        raise _damaged(path, error) from None


def load_raw(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """A file of nothing but values, which is marked as used now."""
    with suppress(OSError):
        os.utime(path)
    try:
        return np.asarray(np.memmap(path, dtype, "r", shape=shape))
    except (OSError, ValueError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"The cache is damaged ({error}). Delete {path.parent} to have it rebuilt.")


def make_room(name: str, room: int) -> None:
    """Of the whole results that have a file of this name, keep those used last, as far as they fit."""
    with suppress(FileNotFoundError):  # Another job may be making room too.
        files = (file for file in cache_root().glob(f"*/*/{name}") if "-" not in file.parent.name)
        for file in sorted(files, key=lambda file: -file.stat().st_mtime):
            room -= file.stat().st_size
            if room < 0:
                _discard(file.parent)


def append_records(
    path: Path, bounds: ArrayLike, title: str, make: Callable[[int], bytes], count: int
) -> None:
    """Go on writing `count` records end to end. Those that the file has whole lie between `bounds`."""
    with path.open("ab") as file:
        whole = np.extract(np.less_equal(bounds, file.tell()), bounds)
        file.truncate(whole[-1])
        file.writelines(in_threads(title, make, count, len(whole) - 1))


def append_sized_records(path: Path, title: str, make: Callable[[int], bytes], count: int) -> np.ndarray:
    """As `append_records`, with each record after its length. It returns their [N, 2] starts and lengths."""

    def with_length(row: int) -> bytes:
        record = make(row)
        return len(record).to_bytes(_LENGTH_BYTES) + record

    path.touch()
    append_records(path, _read_bounds(path), title, with_length, count)
    bounds = np.array(_read_bounds(path))
    return np.column_stack([bounds[:-1] + _LENGTH_BYTES, np.diff(bounds) - _LENGTH_BYTES])


def _read_bounds(path: Path) -> list[int]:
    bounds = [0]
    with path.open("rb") as file:
        while length := int.from_bytes(file.read(_LENGTH_BYTES)):
            bounds.append(file.seek(bounds[-1] + _LENGTH_BYTES + length))
    return bounds


def cached_value(identity: object, compute: Callable[[], Any], state: str = "") -> Any:
    """Anything that JSON can hold, with arrays at any depth in it."""

    def build(folder: Path) -> None:
        def save_array(array: np.ndarray) -> dict[str, str]:
            name = f"{len(list(folder.iterdir()))}.npy"
            np.save(folder / name, array)
            return {_ARRAY: name}

        (folder / "value.json").write_text(json.dumps(compute(), default=save_array))

    return load(cached(identity, state, build) / "value.json")


def cached_until_changed(identity: object, compute: Callable[[], tuple[Any, Sequence[str]]]) -> Any:
    """`compute` gives a value, and the files and folders that have decided it. Its log is repeated."""
    is_new = False

    def compute_whole() -> dict[str, Any]:
        nonlocal is_new
        is_new = True
        began = time.time_ns()
        with recording_log() as said:
            value, paths = compute()
        state, changed = stamp_with_time(paths)
        # What has changed in the meantime may not have been seen.
        return {"value": value, "paths": paths, "state": state if changed < began else "", "said": said}

    with _locking(_home((identity, "while it is checked"))):
        kept = cached_value(identity, compute_whole)
        if not is_new and stamp(kept["paths"]) != kept["state"]:
            _discard(cached(identity, "", lambda _: None))
            kept = cached_value(identity, compute_whole)
    for level, message in () if is_new else kept["said"]:
        log.log(level, message)
    return kept["value"]


def cached_for_each(identity: object, title: str, work: Callable[[Path], Any], files: Sequence[Path]) -> dict:
    """By file, what `work` makes of it. It is kept until any of the files changes."""

    def compute() -> list[Any]:
        return list(in_threads(title, lambda row: work(files[row]), len(files)))

    return dict(zip(files, cached_value(identity, compute, stamp(files)), strict=True))


def cached_set(options: object, files: Sequence[Path], read: Callable[[], ImageSet]) -> ImageSet:
    """An in-memory set that is parsed from `files` once, and mapped from then on."""
    paths = [str(file.resolve()) for file in files]

    def compute() -> tuple[Any, ...]:
        data = read()
        assert isinstance(data.images, ArrayImages)
        return data.images.array, data.labels, data.classes, data.parts, data.digest

    pixels, *fields = cached_value(("set", options, paths), compute, stamp(paths))
    return ImageSet(ArrayImages(pixels), *fields)
