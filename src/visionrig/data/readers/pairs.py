"""What the readers of masks, boxes and points share: finding each image's file, and reporting bad ones."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.imageset import PARTS, ImageSet, digest_of
from visionrig.data.readers.files import from_files
from visionrig.data.readers.tree import (
    any_files,
    existing_folder,
    image_files,
    part_folders,
    part_in,
    part_named,
    subfolders,
    words,
)
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.labels import NO_CLASS
from visionrig.data.targets.spatial import Annotation
from visionrig.errors import UserError, indented
from visionrig.ranges import ValueRange
from visionrig.system.console import log
from visionrig.system.threads import in_threads

T = TypeVar("T")

Layout = dict[str, list[tuple[Path, Path]]]  # for each part, the folders of its images and their annotations

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages", "frames")
_SAMPLE = 20


class BadAnnotation(Exception):
    """Its message names the file that is at fault, and the fault."""


@dataclass(frozen=True)
class Pairing:
    """How one reader's annotation files are named and placed. Case makes no difference."""

    folders: Sequence[str]  # what a folder of them may be called
    patterns: Sequence[str]  # such as `gt_{}.mat`, in which the braces stand for the image's stem

    def files(
        self, root: str, legacy: bool = False
    ) -> tuple[Path, dict[str, list[str]], dict[str, Path | None]]:
        """The top folder, each part's images, and each image's annotation file."""
        top = existing_folder(root)
        while not (layout := self.layout(top)):
            if len(inner := subfolders(top)) != 1 or inner[0].resolve() == top.resolve():
                raise UserError(
                    f"{root} has none of these layouts: images/ beside {self.folders[0]}/, with or without "
                    "train, val and test above or below them; train/ beside trainannot/; or each image "
                    "beside its annotation."
                )
            top = inner[0]  # a wrapper from unzipping
        for part, folder in part_folders(top).items():
            if part not in layout:
                log.warning(f"Not using {folder}, which has no {self.folders[0]}")
        if "test" in layout and not layout["test"][0][1].is_dir() and not legacy:
            log.warning(f"Not using {layout.pop('test')[0][0]}, which has no {self.folders[0]}")
        parts: dict[str, list[str]] = {part: [] for part in layout}
        files: dict[str, Path | None] = {}
        for part, pairs in layout.items():
            for images, targets in pairs:
                files |= (found := self._matched(image_files(images), images, targets))
                parts[part] += found
        return top, parts, files

    def sample(self, top: Path) -> list[Path]:
        """Some of the annotation files, if this very folder has one of the layouts."""
        with suppress(UserError):
            if "train" in (layout := self.layout(top)):
                images, targets = layout["train"][0]
                found = self._matched(islice(any_files(images), 50 * _SAMPLE), images, targets)
                files = list(filter(None, found.values()))
                return files[:: max(1, len(files) // _SAMPLE)]
        return []

    def layout(self, top: Path) -> Layout:
        inner = subfolders(top)
        if pair := self._pair(inner):
            images, targets = pair
            parts = part_folders(images)
            return {part: [(each, targets / each.name)] for part, each in parts.items()} or {"train": [pair]}
        parts, found = part_folders(top), {}
        for part in PARTS:
            named = [each for each in inner if part_in(each.name.removesuffix("annot")) == part]
            inside = subfolders(parts[part]) if part in parts else []
            if pair := self._pair(inside) or self._pair_by_words(named) or self._together(parts.get(part)):
                found[part] = [pair]
        if "train" in parts or found:
            return found if "train" in found else {}
        # Folders whose names differ only in a number, as `Tile 1` and `Tile 2`, are pieces of one set.
        if len(inner) > 1 and len({re.sub(r"\d+", "", each.name) for each in inner}) == 1:
            pairs = list(takewhile(bool, (self._pair(subfolders(each)) for each in inner)))
            if len(pairs) == len(inner):
                return {"train": list(filter(None, pairs))}
        return {"train": [pair]} if (pair := self._together(top)) else {}

    def _pair(self, folders: Sequence[Path]) -> tuple[Path, Path] | None:
        inside = {each.name.lower(): each for each in folders}
        images, targets = (
            next((inside[name] for name in names if name in inside), None)
            for names in (_IMAGE_FOLDERS, self.folders)
        )
        return (images, targets) if images and targets else None

    def _pair_by_words(self, folders: Sequence[Path]) -> tuple[Path, Path] | None:
        """Among the folders of one part, as `train` and `trainannot`, or `train_images` and `train_masks`."""
        endings = ("annot", *self.folders)
        targets = [each for ending in endings for each in folders if each.name.lower().endswith(ending)]
        images = [each for each in folders if part_named(each.name)]
        images += [each for each in folders if set(words(each.name)) & set(_IMAGE_FOLDERS)]
        return (images[0], targets[0]) if images and targets else None

    def _together(self, folder: Path | None) -> tuple[Path, Path] | None:
        """A lone folder within is a wrapper, and is stepped into instead."""
        if folder is None:
            return None
        images = islice(any_files(folder, depth=int(len(subfolders(folder)) > 1)), 50 * _SAMPLE)
        return (folder, folder) if any(self._matched(images, folder, folder).values()) else None

    def _matched(self, files: Iterable[str], images: Path, targets: Path) -> dict[str, Path | None]:
        """Masks that lie among the images are not taken for images, and no image for another's mask."""
        patterns = [each for each in self.patterns if images != targets or each[2:] not in SUFFIXES]
        look_up, found = annotation_lookup(patterns, images != targets), dict[str, Path | None]()
        for file in files:
            found[file] = look_up(targets / Path(file).relative_to(images))
        own = [each.partition("}")[2] for each in patterns if images == targets]
        return {file: each for file, each in found.items() if not file.lower().endswith(tuple(own))}


def annotation_lookup(patterns: Sequence[str], any_ending: bool = False) -> Callable[[Path], Path | None]:
    """From where an image would lie among the annotations, to the first of its files that there is.

    With `any_ending`, words that all of a folder's names end in, as `_color_mask.png`, make a pattern too.
    """
    suffixes = tuple({each[each.rindex(".") :] for each in patterns})

    @cache
    def listed(folder: Path) -> tuple[dict[str, str], list[str]]:
        found = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
        names = {normalize("NFC", each).lower(): each for each in found}
        own = [each for each in names if each.endswith(suffixes) and any_ending]
        endings = (own[0][each.start() :] for each in re.finditer(r"[-_.][a-z]", own[0])) if own else ()
        shared = [f"{{}}{ending}" for ending in endings if all(each.endswith(ending) for each in own)]
        return names | {each: each for each in found}, [*patterns, *shared]

    def look_up(image: Path) -> Path | None:
        (names, forms), stems = listed(image.parent), (image.stem, normalize("NFC", image.stem).lower())
        wanted = (each.replace("{}", stem, 1) for each in forms for stem in stems)
        return next((image.with_name(names[each]) for each in wanted if each in names), None)

    return look_up


def checked(
    parts: Mapping[str, Sequence[str]],
    root: Path,
    read: Callable[[str, Size], T],
    skip: bool,
    value_range: ValueRange | None,
    listed_in: Iterable[Path] = (),
) -> tuple[ImageSet, list[T | None]]:
    """The images, and what `read` makes of each one's path and size. Every fault is reported at once."""
    entries = {part: [(file, NO_CLASS) for file in files] for part, files in parts.items() if files}
    if "train" not in entries:
        raise UserError(f"{root} has no training images.")
    data, faults = from_files(entries, root, None, skip, value_range, listed_in=listed_in), {}
    paths = [file for files in parts.values() for file in files if file not in data.skipped]

    def attempt(row: int) -> T | None:
        try:
            return read(paths[row], tuple(data.images.sizes[row].tolist()))
        except (BadAnnotation, UserError) as error:
            faults[row] = str(error)
            return None

    found = list(in_threads("Checking annotations", attempt, len(paths)))
    listed = indented(faults[row] for row in sorted(faults))
    if faults and (not skip or len(faults) == len(paths)):
        or_skip = (
            ""
            if len(faults) == len(paths)
            else ", or leave those images out with dataset.skip_unreadable=true"
        )
        raise UserError(f"{len(faults):,} images have bad annotations. Mend them{or_skip}.{listed}")
    if faults:
        log.warning(f"Skipping {len(faults):,} images with bad annotations:{listed}")
    kept = {part: np.setdiff1d(rows, list(faults)) for part, rows in data.parts.items()}
    skipped = {**data.skipped, **{paths[row]: fault for row, fault in sorted(faults.items())}}
    return replace(data, parts=kept, skipped=skipped), found


def with_targets(
    data: ImageSet, kind: TargetKind, classes: Sequence[str], found: Sequence[Annotation | None]
) -> ImageSet:
    """For annotations that are small enough to keep in memory. That of a skipped image is None."""
    arrays = [value for each in found if each for value in vars(each).values() if value is not None]
    digest = digest_of(data.digest, np.array(list(map(len, arrays))), *(each for each in arrays if each.size))
    return replace(data, kind=kind, classes=list(classes), targets=found, digest=digest)
