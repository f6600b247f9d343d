"""Class folders, with or without `train`, `val` and `test` above them; or one folder without labels."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

from visionrig.data.files import (
    any_files,
    existing_folder,
    files_in,
    has_files,
    image_files,
    part_folders,
    part_in,
    part_named,
    subfolders,
    through_wrappers,
)
from visionrig.data.imageset import ImageSet
from visionrig.data.readers.annotated.masks import without_masks
from visionrig.data.readers.image_files import ReadOptions, from_files
from visionrig.data.stores.decode import SUFFIXES
from visionrig.data.targets.labels import NO_LABELS
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_OTHER_FORMATS = "npy npz nii nii.gz mha nrrd czi nd2 lif svs fits h5 exr dng cr2 nef arw psd mp4 mov avi"
_UNREAD = tuple(f".{suffix}" for suffix in _OTHER_FORMATS.split())


def folder(
    root: str,
    classes: Names | None = None,
    skip_unreadable: bool = False,
    mirror_safe: bool = True,
    open_set: bool = False,
    value_range: ValueRange | None = None,
) -> ImageSet:
    top = unwrap(existing_folder(root))
    folders = folders_of_classes(top)
    if top not in folders.values() and (others := set(subfolders(top)) - set(folders.values())):
        names = sorted(other.name for other in others)
        log.warning(f"Not using these folders in {top}, which are not train, val or test: {some(names)}")
    parts: dict[str, dict[str, str]] = {"train": {}}
    for part, path in folders.items():
        inner = unwrap(path)
        # A lone folder in val or test is a class, unless it only repeats the part's name.
        is_wrapped = part in ("train", part_in(inner.name))
        if entries := _list_by_class(inner if is_wrapped else path):
            parts[part] = entries
        elif part == "test":
            log.warning(f"{path} has no class folders with images, so there is no test part")
        else:
            raise UserError(
                f"{path} has no class folders with images. The layout is FOLDER/CLASS/image.jpg; "
                "for labels that are in a file, use dataset=list."
            )
    options = ReadOptions(skip_unreadable, value_range, classes, mirror_safe, open_set)
    return from_files(parts, top, options, [name for entries in parts.values() for name in entries.values()])


def unlabelled(
    root: str, skip_unreadable: bool = False, mirror_safe: bool = True, value_range: ValueRange | None = None
) -> ImageSet:
    """The images at any depth of a folder, whatever its subfolders are called."""
    top = existing_folder(root)
    files = without_masks(list(image_files(top)))
    if not files:
        raise UserError(f"There are no images in {top}.")
    options = ReadOptions(skip_unreadable, value_range, mirror_safe=mirror_safe)
    return replace(from_files({"train": files}, top, options), kind=NO_LABELS)


def unwrap(path: Path) -> Path:
    """The innermost wrapper. A lone folder that is a part, or that holds images itself, is no wrapper."""
    for outer, inner in pairwise(through_wrappers(path)):
        is_part = part_named(inner.name) and inner.name != outer.name
        if is_part or not subfolders(inner) or has_files(inner, depth=0):
            break
        path = inner
    return path


def folders_of_classes(top: Path) -> dict[str, Path]:
    """For each part, the folder that holds its class folders."""
    folders = part_folders(top)
    if any(map(subfolders, folders.values())):
        return folders
    if len(folders) > 1:
        raise UserError(
            f"The folders {some(path.name for path in folders.values())} in {top} hold images directly. "
            "They are parts, not classes, so the labels must be in a table or in annotation files. "
            "data=PATH finds those."
        )
    return {"train": top}  # A folder called `train` may be a class, beside `bus`.


def _list_by_class(path: Path) -> dict[str, str]:
    """Each image's class, by its path."""
    above = frozenset([path.resolve()])
    folders = subfolders(path)
    by_class = {inner.name: list(image_files(inner, above)) for inner in folders}
    entries = {file: normalize("NFC", name) for name, files in by_class.items() for file in files}
    entries = {file: entries[file] for file in without_masks(list(entries))}
    others = (file for inner in folders for file in any_files(inner, _UNREAD, depth=0))
    if unread := [file for file in others if file not in entries]:
        log.warning(f"Not using {len(unread):,} files in formats that are not read: {some(unread, 3)}")
    if entries and (loose := files_in(path, *SUFFIXES)):
        log.warning(f"Not using {len(loose):,} images that lie in {path} itself, outside any class folder")
    if entries and (empty := [name for name, files in by_class.items() if not files]):
        log.warning(f"Not using these folders in {path}, which hold no images: {some(empty)}")
    return entries
