"""Office, ImageCLEF and Market-1501: photos whose labels are in their folders, lists or names."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from visionrig.data.files import existing_folder, files_in, folder_holding
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.readers.image_files import ReadOptions, from_files
from visionrig.data.readers.labelled.folder import folder
from visionrig.data.readers.labelled.lists import lists
from visionrig.data.stores.decode import SUFFIXES
from visionrig.errors import UserError, indented
from visionrig.ranges import Names

_PERSON_AND_CAMERA = re.compile(r"(-1|\d+)_c(\d+)")
_JUNK = "-1"  # A bad crop counts neither for nor against. 0000, a distractor, matches no query.


def office(root: str, domain: str, classes: Names | None = None, skip_unreadable: bool = False) -> ImageSet:
    """`DOMAIN/CLASS/`, or Office-31's `DOMAIN/images/CLASS/`."""
    top = existing_folder(existing_folder(root) / domain, "dataset.domain")
    return folder(str(top), classes, skip_unreadable)


def imageclef(
    root: str, domain: str, classes: Names | None = None, skip_unreadable: bool = False
) -> ImageSet:
    """Images in `DOMAIN/`, labelled by `list/DOMAINList.txt`."""
    existing_folder(existing_folder(root) / domain, "dataset.domain")
    return lists(root, f"list/{domain}List.txt", classes=classes, skip_unreadable=skip_unreadable)


def market1501(root: str, classes: Names | None = None, skip_unreadable: bool = False) -> ImageSet:
    """DukeMTMC-reID has the same layout. The test part is the queries and the gallery."""
    top = folder_holding(root, "bounding_box_train")
    train, queries, gallery = (
        _list_people(top / name) for name in ("bounding_box_train", "query", "bounding_box_test")
    )
    options = ReadOptions(skip_unreadable, classes=classes, open_set=True)
    people = list((train | queries | gallery).values())
    data = from_files({"train": train, "test": queries | gallery}, top, options, people)
    folders, _, names = zip(*(data.name(row).partition("/") for row in range(len(data.labels))), strict=True)
    extras = {
        "camera": np.array([int(match[2]) for match in map(_PERSON_AND_CAMERA.match, names) if match]),
        "query": np.array(folders) == "query",
    }
    return replace(data, extras=extras, groups=data.labels, digest=digest_of(data.digest, *extras.values()))


def _list_people(path: Path) -> dict[str, str]:
    files = files_in(existing_folder(path), *SUFFIXES)
    matches = {str(file): _PERSON_AND_CAMERA.match(file.name) for file in files}
    if misnamed := [file for file, match in matches.items() if not match]:
        raise UserError(
            f"These names do not start as 0002_c1 does, with identity and camera:{indented(misnamed)}"
        )
    if not matches:
        raise UserError(f"There are no images in {path}.")
    return {file: match[1] for file, match in matches.items() if match and match[1] != _JUNK}
