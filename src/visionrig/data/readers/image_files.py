"""A set made of image files, each of which is checked once. Most readers end here."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.data.copies.links import first_equal
from visionrig.data.imageset import UNLABELLED_PART, ImageSet, consecutive, digest_of
from visionrig.data.stores.checking import check_images
from visionrig.data.stores.images import ArrayImages, FileImages, Files
from visionrig.data.stores.rasters import RasterImages, common_bands, range_in_digest
from visionrig.data.stores.shrunk import decoded_pixels
from visionrig.data.targets.labels import (
    NO_CLASS,
    UNLABELLED,
    class_names,
    class_numbers,
    warn_of_misspellings,
)
from visionrig.errors import UserError, indented, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

SMALL_SIDE = 128  # A set of one size up to this is kept decoded, as one array.


@dataclass(frozen=True)
class ReadOptions:
    """The settings that say how images are read, whatever their layout."""

    skip_unreadable: bool = False
    value_range: ValueRange | None = None
    classes: Names | None = None  # The files of other classes go unread.
    mirror_safe: bool = True
    open_set: bool = False  # whether the other parts may have classes that training lacks


def from_files(
    parts: Mapping[str, Collection[Any]],
    root: Path,
    options: ReadOptions,
    texts: Sequence[str] | None = None,
    listed_in: Iterable[Path | str] = (),
    files: Files | None = None,
    **columns: Any,
) -> ImageSet:
    """`parts` has the images' paths. `texts` has their classes in the same order, if they have any.

    `listed_in` are the files that chose these images, if any did. They tell apart the sets of one folder,
    each of which has its own place in the cache. `files` has the images' bytes, if they lie in shards,
    and `parts` then only counts them.
    `columns` are further fields of the set, each an array with a value for each image.
    """
    files = files or Files(list(chain.from_iterable(parts.values())))
    texts = texts or [NO_CLASS] * len(files.paths)
    part_of_row = np.repeat(list(parts), list(map(len, parts.values())))
    kept = np.arange(len(texts))
    wanted = set(map(str, options.classes or ()))
    if options.classes is not None and wanted <= set(compress(texts, part_of_row == "train")):
        kept = kept[np.array([text in wanted for text in texts]) | (part_of_row == UNLABELLED_PART)]
        files = files.only(kept)
    if not files.paths:
        raise UserError(f"{root} has no training images.")

    sources = list(map(str, listed_in))
    identity = repr((str(root), sources, list(parts), files.identity, options.classes))
    facts, hashes, bands, patients, sketches, faults, as_of = check_images(files, identity)
    _report(faults, options)
    readable = np.flatnonzero(facts[:, 0])
    if faults:
        kept, files, facts = kept[readable], files.only(readable), facts[readable]

    texts_by_part = {
        part: np.array(texts, object)[kept[part_of_row[kept] == part]].tolist() for part in parts
    }
    classes, labels = _number_labels(texts_by_part, root, options.open_set)
    are_rasters = _are_rasters(bands[readable], files.paths, options.value_range)
    digest = digest_of(facts.astype("<i8"), range_in_digest(options.value_range) if are_rasters else "")
    images: Any = FileImages(
        files, facts[:, :2], int(facts[:, 2].max()), identity, digest, facts[:, 3], as_of
    )
    if are_rasters:
        counts = np.where(bands[readable], bands[readable], facts[:, 2])
        images = RasterImages(images.values, images.sizes, common_bands(counts, files.paths.__getitem__))
    rows = consecutive(texts_by_part)
    prefix = os.path.join(root, "")  # noqa: PTH118
    names = [path.removeprefix(prefix).replace(os.sep, "/") for path in files.paths]
    columns = {name: column[kept] for name, column in columns.items()}
    if "groups" not in columns:
        columns |= _group_by_patient(patients[readable], names)
    data = ImageSet(images, labels, classes, rows, digest, names, faults, options.mirror_safe, **columns)
    if data.size and max(data.size) <= SMALL_SIDE and not are_rasters:
        pixels = decoded_pixels(("small", identity), digest, images, images.sizes)
        return replace(data, images=ArrayImages(pixels.reshape(len(kept), *data.size, -1)))
    # The sketches are seldom read, so they stay on the disk unless some must go.
    return replace(data, hashes=hashes[readable], sketches=sketches[readable] if faults else sketches)


def _group_by_patient(patients: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """A group is named after its first file, so that no patient's id gets into a run."""
    count = len(np.unique(patients[patients != 0]))
    if count < 2:
        return {}
    log.info(f"data: the images of each of {count:,} patients stay together")
    firsts = np.where(patients, first_equal(patients), np.arange(len(patients)))
    rows, groups = np.unique(firsts, return_inverse=True)
    return {"groups": groups, "group_names": [f"the patient of {names[row]}" for row in rows.tolist()]}


def _are_rasters(bands: np.ndarray, paths: Sequence[str], value_range: ValueRange | None) -> bool:
    """A few deep images among photos are more photos."""
    if value_range != "auto":
        return bool(value_range)
    deep = int(np.count_nonzero(bands))
    if 0 < 2 * deep <= len(bands):
        log.warning(
            f"{deep:,} images have over 8 bits or other bands, and the rest do not, so they "
            f"are read as a viewer shows them: {some(compress(paths, bands), 3)}."
        )
    return 2 * deep > len(bands)


def _report(faults: Mapping[str, str], options: ReadOptions) -> None:
    listed = indented(f"{path}: {reason}" for path, reason in faults.items())
    if faults and not options.skip_unreadable:
        raise UserError(
            f"{len(faults):,} of the image files cannot be read. Mend or remove them, "
            f"or set dataset.skip_unreadable=true.{listed}"
        )
    if faults:
        log.warning(f"Skipping {len(faults):,} unreadable image files:{listed}")


def _number_labels(
    parts: Mapping[str, list[str]], root: Path, open_set: bool
) -> tuple[list[str], np.ndarray]:
    """The classes, and each image's number. An unlabelled part comes last."""
    labelled = {part: texts for part, texts in parts.items() if part != UNLABELLED_PART}
    texts = list(chain.from_iterable(labelled.values()))
    classes = class_names({"train": texts} if open_set and parts["train"] else labelled, root)
    warn_of_misspellings(Counter(texts))
    unlabelled = np.full(len(parts.get(UNLABELLED_PART, ())), UNLABELLED)
    return classes, np.append(class_numbers(texts, classes), unlabelled)
