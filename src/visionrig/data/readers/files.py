"""A set made of image files, each of which is checked once."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from visionrig.data.imageset import UNLABELLED_PART, ImageSet, consecutive, digest_of
from visionrig.data.readers.labels import class_names, warn_of_misspellings
from visionrig.data.stores.checking import check
from visionrig.data.stores.decoded import decoded_pixels
from visionrig.data.stores.encoded import Files
from visionrig.data.stores.images import ArrayImages, FileImages
from visionrig.data.targets.labels import UNLABELLED
from visionrig.errors import UserError, indented
from visionrig.ranges import ValueRange
from visionrig.system.console import log

SMALL_SIDE = 128  # a set of one size up to this is kept decoded, as one array

Entry = tuple[str, str]  # a file's path, and its class


def from_files(
    parts: Mapping[str, Sequence[Entry]],
    root: Path,
    classes: Sequence[object] | None,
    skip_unreadable: bool,
    value_range: ValueRange | None = None,
    *,
    open_set: bool = False,
    listed_in: Iterable[Path] = (),
    files: Files | None = None,
    **columns: np.ndarray,
) -> ImageSet:
    """In an `open_set`, the other parts may have classes that training lacks.

    `listed_in` are the files that chose these images, if any did. They tell apart the sets of one folder,
    each of which has its own place in the cache. `files` has the entries' bytes, if they lie in shards.
    `columns` are further fields of the set, with a value for each entry.
    """
    files = files or Files([path for entries in parts.values() for path, _ in entries])
    texts = [label for entries in parts.values() for _, label in entries]
    place = np.repeat(list(parts), [len(entries) for entries in parts.values()])
    kept = np.arange(len(texts))
    if classes is not None and (wanted := set(map(str, classes))) <= {label for _, label in parts["train"]}:
        # Other classes' files go unread.
        kept = kept[np.array([each in wanted for each in texts]) | (place == UNLABELLED_PART)]
        files = files.only(kept)
    if not files.paths:
        raise UserError(f"{root} has no training images.")
    identity = repr((str(root), list(map(str, listed_in)), list(parts), files.identity, classes, value_range))
    checked = check(files, identity, value_range)
    _report(checked.faults, skip_unreadable)
    readable = np.flatnonzero(checked.facts[:, 0])
    kept, files, facts = kept[readable], files.only(readable), checked.facts[readable]

    found = {part: [texts[row] for row in kept[place[kept] == part].tolist()] for part in parts}
    names, labels = _numbered(found, root, open_set)
    digest = digest_of(facts.astype("<i8"), repr(list(map(float, value_range))) if value_range else "")
    images = FileImages(files, facts[:, :2], int(facts[:, 2].max()), identity, digest, value_range)
    rows = consecutive({part: len(each) for part, each in found.items()})
    prefix = os.path.join(root, "")  # noqa: PTH118
    relative = [path.removeprefix(prefix).replace(os.sep, "/") for path in files.paths]
    data = ImageSet(images, labels, names, rows, digest, relative, checked.faults)
    data = replace(data, **{name: each[kept] for name, each in columns.items()})  # type: ignore[arg-type]
    if data.size and max(data.size) <= SMALL_SIDE:
        pixels = decoded_pixels(("small", identity), data.digest, images, images.sizes)
        return replace(data, images=ArrayImages(pixels.reshape(len(kept), *data.size, -1)))
    return replace(data, hashes=checked.hashes[readable])


def _report(faults: Mapping[str, str], skip_unreadable: bool) -> None:
    listed = indented(f"{path}: {reason}" for path, reason in faults.items())
    if faults and not skip_unreadable:
        raise UserError(
            f"{len(faults):,} of the image files cannot be read. Mend or remove them, "
            f"or set dataset.skip_unreadable=true.{listed}"
        )
    if faults:
        log.warning(f"Skipping {len(faults):,} unreadable image files:{listed}")


def _numbered(parts: Mapping[str, list[str]], root: Path, open_set: bool) -> tuple[list[str], np.ndarray]:
    """The classes, and each image's number. An unlabelled part comes last."""
    labelled = {part: each for part, each in parts.items() if part != UNLABELLED_PART}
    texts = [label for each in labelled.values() for label in each]
    names = class_names({"train": texts} if open_set and parts["train"] else labelled, root)
    warn_of_misspellings(Counter(texts))
    number = {name: index for index, name in enumerate(names)}
    return names, np.array([*map(number.get, texts), *[UNLABELLED] * len(parts.get(UNLABELLED_PART, ()))])
