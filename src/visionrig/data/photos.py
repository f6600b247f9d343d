"""A set made of image files: checked once, and decoded once where that pays."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from visionrig.console import log, progress_bar
from visionrig.data import cache
from visionrig.data.decode import UnreadableImage, decode, with_channels
from visionrig.data.images import ArrayImages, FileImages, Images, PackedImages
from visionrig.data.imageset import ImageSet, consecutive, digest_of
from visionrig.data.labels import class_names
from visionrig.errors import UserError, indented
from visionrig.processes import usable_cores

SMALL_SIDE = 128  # a set of one size up to this is kept decoded, as one array

Entry = tuple[str, str]  # a file's path, and its class
T = TypeVar("T")


def from_files(
    parts: Mapping[str, Sequence[Entry]],
    root: Path,
    classes: Sequence[object] | None,
    skip_unreadable: bool,
    *,
    open_set: bool = False,
) -> ImageSet:
    """In an `open_set`, the other parts may have classes that training lacks."""
    if classes is not None:
        wanted = set(map(str, classes))
        if wanted <= {label for _, label in parts["train"]}:  # so that other classes' files go unread
            parts = {part: [each for each in entries if each[1] in wanted] for part, entries in parts.items()}
    paths = [path for entries in parts.values() for path, _ in entries]
    identity = (str(root), paths[0], classes)
    checked = cache.cached(("check", identity), cache.stamp(paths), lambda folder: _check(paths, folder))
    facts, faults = cache.load(checked / "facts.npy"), cache.load(checked / "faults.json")
    if faults:
        listed = indented(f"{path}: {reason}" for path, reason in faults.items())
        if not skip_unreadable:
            raise UserError(
                f"{len(faults):,} of the image files cannot be read. Mend or remove them, "
                f"or set dataset.skip_unreadable=true.{listed}"
            )
        log.warning(f"Skipping {len(faults):,} unreadable image files:{listed}")
        parts = {part: [each for each in entries if each[0] not in faults] for part, entries in parts.items()}
        facts, paths = facts[facts[:, 0] > 0], [path for path in paths if path not in faults]
    found = {part: [label for _, label in entries] for part, entries in parts.items()}
    if open_set and found["train"]:
        found = {"train": [label for labels in found.values() for label in labels]}
    names = class_names(found, root)
    number = {name: index for index, name in enumerate(names)}
    labels = np.array([number[label] for entries in parts.values() for _, label in entries])
    images = FileImages(paths, facts[:, :2], int(facts[:, 2].max()))
    rows = consecutive({part: len(entries) for part, entries in parts.items()})
    prefix = os.path.join(root, "")  # noqa: PTH118
    relative = [path.removeprefix(prefix).replace(os.sep, "/") for path in paths]
    data = ImageSet(images, labels, names, rows, digest_of(facts.astype("<i8")), relative, faults)
    if data.size and max(data.size) <= SMALL_SIDE:
        pixels = _decoded(("small", identity), data.digest, images, images.sizes)
        data = replace(data, images=ArrayImages(pixels.reshape(len(paths), *data.size, -1)))
    return data


def with_short_side(data: ImageSet, side: int) -> ImageSet:
    """The same photos, stored decoded. Those with a longer short side are shrunk to `side`."""
    sizes = cached_sizes(data.images.sizes, side)
    identity = data.images.paths[0] if isinstance(data.images, FileImages) else data.digest
    pixels = _decoded(("photos", identity, side), data.digest, data.images, sizes)
    images = PackedImages(pixels, sizes, data.images.channels)
    return replace(data, images=images, digest=digest_of(data.digest, str(side)))


def cached_sizes(sizes: np.ndarray, side: int) -> np.ndarray:
    return np.rint(sizes * np.minimum(1, side / sizes.min(axis=1, keepdims=True))).astype(np.int64)


def open_at(images: Images, row: int, size: np.ndarray) -> Image.Image:
    """An image as the cache keeps it."""
    height, width = size.tolist()
    image = with_channels(images.open(row, images.sizes[row, 0] / height / 2), images.channels)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def in_threads(title: str, work: Callable[[int], T], count: int) -> Iterator[T]:
    """`work(0)` to `work(count - 1)`, in order. Pillow decodes without holding the interpreter's lock."""
    threads = usable_cores()
    with ThreadPoolExecutor(threads) as pool, progress_bar(title, count) as advance:
        for start in range(0, count, 32 * threads):  # a window at a time, so that memory stays flat
            rows = range(start, min(start + 32 * threads, count))
            yield from pool.map(work, rows)
            advance(len(rows))


def _check(paths: Sequence[str], folder: Path) -> None:
    """Decode every file: a header says nothing of a file that is cut off halfway."""
    faults = {}

    def inspect(row: int) -> tuple[int, int, int, int]:
        try:
            data = Path(paths[row]).read_bytes()
            image, size = decode(data, shrink=8)
        except (UnreadableImage, OSError) as error:
            faults[paths[row]] = getattr(error, "strerror", None) or str(error)
            return 0, 0, 0, 0
        return *size, len(image.mode), int.from_bytes(hashlib.sha256(data).digest()[:7])

    facts = np.fromiter(in_threads("Checking images", inspect, len(paths)), np.dtype((np.int64, 4)))
    np.save(folder / "facts.npy", facts)
    (folder / "faults.json").write_text(json.dumps(dict(sorted(faults.items()))))


def _decoded(identity: object, state: str, images: Images, sizes: np.ndarray) -> np.ndarray:
    """The bytes of all images at the given sizes, one after another."""

    def pixels(row: int) -> bytes:
        return open_at(images, row, sizes[row]).tobytes()

    def build(folder: Path) -> None:
        header = {
            "descr": "|u1",
            "fortran_order": False,
            "shape": (int(sizes.prod(1).sum()) * images.channels,),
        }
        with (folder / "pixels.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(in_threads("Decoding images", pixels, len(sizes)))

    return cache.load(cache.cached(identity, state, build) / "pixels.npy")
