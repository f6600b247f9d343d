"""Class folders, with or without `train`, `val` and `test` above them; or one folder without labels."""

import unicodedata
from dataclasses import replace
from itertools import islice
from pathlib import Path

from visionrig.data.imageset import ImageSet
from visionrig.data.readers.files import Entry, from_files
from visionrig.data.readers.reading import Reading, Wish, are_small
from visionrig.data.readers.tree import (
    any_files,
    existing_folder,
    has_files,
    image_files,
    listing,
    part_folders,
    part_in,
    subfolders,
    words,
)
from visionrig.data.targets.labels import LABELS, NO_CLASS, NO_LABELS
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_NO_CLASS_NAMES = {"images", "image", "imgs", "img", "masks", "labels", "annotations"}


def folder(
    root: str,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    mirror_safe: bool = True,
    open_set: bool = False,
    value_range: ValueRange | None = None,
    legacy: bool = False,
) -> ImageSet:
    top = _unwrapped(existing_folder(root))
    found, parts = _part_folders(top, legacy), dict[str, list[Entry]](train=[])
    if top not in found.values() and (others := set(subfolders(top)) - set(found.values())):
        names = sorted(each.name for each in others)
        log.warning(f"Not using these folders in {top}, which are not train, val or test: {some(names)}")
    for part, path in found.items():
        inner = _unwrapped(path)
        # A lone folder in val or test is a class, unless it only repeats the part's name.
        is_wrapped = part == "train" or (not legacy and part_in(inner.name) == part)
        if entries := _labelled_files(inner if is_wrapped else path):
            parts[part] = entries
        elif part == "test":
            log.warning(f"{path} has no class folders with images, so there is no test part")
        else:
            raise UserError(
                f"{path} has no class folders with images. The layout is FOLDER/CLASS/image.jpg; "
                "for labels that are in a file, use dataset=list."
            )
    data = from_files(parts, top, classes, skip_unreadable, value_range, open_set=open_set)
    return replace(data, mirror_safe=mirror_safe)


def unlabelled(
    root: str, skip_unreadable: bool = False, mirror_safe: bool = True, value_range: ValueRange | None = None
) -> ImageSet:
    """The images at any depth of a folder, whatever its subfolders are called."""
    top = existing_folder(root)
    if not (entries := [(file, NO_CLASS) for file in image_files(top)]):
        raise UserError(f"There are no images in {top}.")
    data = from_files({"train": entries}, top, None, skip_unreadable, value_range)
    return replace(data, kind=NO_LABELS, mirror_safe=mirror_safe)


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """Several readings if the folders could be classes, and could also each hold classes."""
    try:
        top = _unwrapped(path)
        train = _unwrapped(next(iter(_part_folders(top, legacy=False).values())))
    except UserError:
        return []
    inner = [each for each in subfolders(train) if has_files(each)]
    nested = [each for each in inner if not has_files(each, depth=0)] if train == top else []
    names = [{each.name for each in subfolders(one)} for one in nested]
    are_sets = len(nested) <= 4 or len(set.intersection(*names)) > 1
    readings = [reading for each in nested if are_sets for reading in recognize(each, wish)]
    if len(inner) < 2 or all(_NO_CLASS_NAMES & {*words(each.name)} for each in inner):
        return readings
    # Crawled sets often have a few downloads that failed.
    has_empty = any(Path(each).is_file() and not Path(each).stat().st_size for each in any_files(top))
    settings = {"skip_unreadable": True} if has_empty else {}
    small = are_small(file for each in inner[:8] for file in islice(any_files(each), 2))
    return [Reading("folder", top, LABELS.name, settings, small), *readings]


def _unwrapped(path: Path) -> Path:
    """Step into the lone folders that unzipping leaves around the real ones."""
    inner = subfolders(path)
    if len(inner) != 1 or inner[0].resolve() == path.resolve():
        return path
    if part_folders(path, exact=True) and inner[0].name != path.name:
        return path
    return _unwrapped(inner[0]) if subfolders(inner[0]) and not has_files(inner[0], depth=0) else path


def _part_folders(top: Path, legacy: bool) -> dict[str, Path]:
    found = part_folders(top, exact=legacy)
    if not any(map(subfolders, found.values())):
        if len(found) > 1 and not legacy:
            raise UserError(
                f"The folders {some(each.name for each in found.values())} in {top} hold images directly. "
                "They are parts, not classes, so the labels must be in a table or in annotation files. "
                "data=PATH finds those."
            )
        return {"train": top}  # `train` may be a class, beside `bus`
    return found


def _labelled_files(path: Path) -> list[Entry]:
    inner, loose = listing(path)
    files = {each: list(image_files(each, frozenset([path.resolve()]))) for each in inner}
    entries = [(file, unicodedata.normalize("NFC", each.name)) for each in files for file in files[each]]
    if entries and loose:
        log.warning(f"Not using {len(loose):,} images that lie in {path} itself, outside any class folder")
    if entries and (empty := [each.name for each in files if not files[each]]):
        log.warning(f"Not using these folders in {path}, which hold no images: {some(empty)}")
    return entries
