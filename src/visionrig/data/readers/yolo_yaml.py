"""The file in which Ultralytics names a set's classes and parts, and the others that name YOLO's classes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from visionrig.data.imageset import PARTS
from visionrig.data.readers.finding import Finder
from visionrig.data.readers.tree import files_in, has_files, image_files, part_named
from visionrig.data.text import read_text
from visionrig.errors import UserError, some
from visionrig.system.console import log
from visionrig.system.storage import read_json

_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")


def described(file: Path) -> dict[str, Any]:
    """Its content, or nothing if it is about something else. All of it is text, as a class may be "no"."""
    text = read_text(file)
    try:
        content = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        if "names:" in text:
            raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
        return {}
    is_ours = isinstance(content, dict) and (
        isinstance(content.get("names"), list | dict) or {"nc", "train"} <= set(content)
    )
    return content if is_ours else {}


def descriptions(folder: Path) -> list[Path]:
    """Of several, the one with the usual name if there is one."""
    found = [each for each in files_in(folder, ".yaml", ".yml") if described(each)]
    return [each for each in found if each.stem in ("data", "dataset")][:1] or found


def numbered(names: Any) -> dict[int, str]:
    """From a list, or from a mapping whose numbers may have gaps."""
    try:
        pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
        return dict(sorted((int(number), str(name)) for number, name in pairs))
    except ValueError:
        raise UserError(
            f"The classes' names must be a list, or have whole numbers as keys, unlike {some(names, 3)}."
        ) from None


def listed_names(content: Mapping[str, Any], folders: list[Path]) -> dict[int, str]:
    """`folders` are where a file of names may lie."""
    if content.get("names"):
        return numbered(content["names"])
    if (notes := folders[0] / "notes.json").is_file():  # Label Studio's, whose classes.txt has no numbers.
        with suppress(KeyError, TypeError):
            return numbered({each["id"]: each["name"] for each in read_json(notes)["categories"]})
    for file in (
        file for folder in folders for pattern in _NAME_FILES for file in sorted(folder.glob(pattern))
    ):
        return numbered([line.strip() for line in read_text(file).splitlines() if line.strip()])
    return numbered(range(int(content["nc"]))) if str(content.get("nc")).isdigit() else {}


def listed_parts(file: Path, content: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each part's images. An entry is a folder, a text file of paths, or a list of those."""
    parts: dict[str, list[str]] = {}
    entries, finder = {part_named(key): value for key, value in content.items()}, Finder(file.parent)
    for part in PARTS:
        if (entry := entries.get(part)) in (None, "", "null", "~", []):
            continue
        places = {
            each: _place(each, file, content) for each in (entry if isinstance(entry, list) else [entry])
        }
        if lost := [each for each, place in places.items() if place is None]:
            if part == "train":
                raise UserError(f"{file} puts the training images in {lost[0]}, which is not there.")
            log.warning(
                f"{file} puts the {part} images in {lost[0]}, which is not there. That part is left out."
            )
            continue
        images = [image for place in places.values() if place for image in _images(place, finder, part)]
        if same := [name for name, each in parts.items() if set(each) == set(images)]:
            log.warning(
                f"{file} names the same images for {same[0]} and {part}, so they are used only for {same[0]}."
            )
        else:
            parts[part] = list(dict.fromkeys(images))
    return parts


def _place(entry: object, file: Path, content: Mapping[str, Any]) -> Path | None:
    """As Ultralytics finds it, or else by ever fewer of its last folders, since the set may have moved."""
    written = str(entry).replace("\\", "/")
    root, steps = Path(str(content.get("path") or "")).expanduser(), PureWindowsPath(written).parts
    tails = (file.parent.joinpath(*steps[start:]) for start in range(len(steps)) if ".." not in steps[start:])
    places = [file.parent / root / written, *tails, file.parent.parent / root.name / written]
    found = (each for each in places if each.is_file() or (each.is_dir() and has_files(each)))
    return next((Path(os.path.normpath(each)) for each in found), None)


def _images(place: Path, finder: Finder, part: str) -> Iterator[str]:
    if place.is_dir():
        return image_files(place)
    names = [line.strip() for line in read_text(place).splitlines() if line.strip()]
    return iter(finder.locate(names, [place.parent, finder.root], place, [part]))
