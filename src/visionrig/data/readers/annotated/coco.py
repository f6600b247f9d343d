"""COCO's JSON: as objects with boxes, masks or keypoints, or as one mask of classes for each image."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.files import Finder, existing_folder, files_in, group_by_part, part_in, subfolders
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.annotated.checking import (
    BoxFitter,
    choose_box_format,
    read_annotations,
    turn_to_upright,
    with_masks,
    without_empty_test,
)
from visionrig.data.readers.annotated.coco_entries import Entry, KeypointReader, draw_mask
from visionrig.data.readers.annotated.pairing import Pairs
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.stores.archives import through_archives
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.instances import INSTANCES, Instances
from visionrig.data.targets.kind import LazyColumn
from visionrig.data.targets.masks import IGNORED
from visionrig.data.targets.poses import KEYPOINTS
from visionrig.errors import UserError, some
from visionrig.ranges import BoxFormat, ValueRange
from visionrig.system.console import log
from visionrig.system.storage import read_json

NOTED_PATH = "relative_path"
_USUAL = ("annotations/instances_{}*.json", "annotations/{}*.json", "{}*/*.coco.json", "{}*.json")
_WITH_KEYPOINTS = "annotations/*keypoints_{}*.json"
_SIGNS = {  # that an object has a mask, or a keypoint that is placed
    INSTANCES.name: rb'"segmentation"\s*:\s*(\[\s*\[\s*-?\d|\{\s*")',
    KEYPOINTS.name: rb'"keypoints"\s*:\s*\[[-\s0.,]*[1-9]',
}
_MOST_TRIED = 20  # A folder with more JSON files than this has one for each image.


def coco(
    root: str,
    train: str | list[str] | None = None,
    val: str | Literal[False] | None = None,
    test: str | Literal[False] | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    box_format: BoxFormat = "auto",
    target_kind: str | None = None,
) -> ImageSet:
    kind = {own.name: own for own in (INSTANCES, KEYPOINTS)}.get(target_kind or "", BOXES)
    pairs, entries, classes = _read_files(root, kind == KEYPOINTS, train=train, val=val, test=test)
    keypoints = KeypointReader(list(entries.values()), root) if kind == KEYPOINTS else None
    sized = [entry for entry in entries.values() if entry.has_size and entry.boxes is not None]
    form = choose_box_format(
        box_format, [entry.boxes for entry in sized], [entry.stated_size for entry in sized]
    )
    fitter = BoxFitter()

    def read(image: str, size: Size) -> Boxes:
        entry = entries[image]
        turn = turn_to_upright(image, entry.stated_size, size, entry.source)
        target = entry.read_boxes(classes, form)
        if keypoints:
            target = keypoints.read(target, entry, size, turn)
        elif kind == INSTANCES:
            target = Instances.of(target, entry.read_masks(size, turn), size)
        return fitter.fit(target, size, entry.source, turn)

    options = ReadOptions(skip_unreadable, value_range)
    data, targets = read_annotations(pairs, read, options, pairs.distinct_files)
    return fitter.finish(data, classes, targets, kind)


def coco_masks(
    root: str,
    train: str | list[str] | None = None,
    val: str | Literal[False] | None = None,
    test: str | Literal[False] | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
) -> ImageSet:
    """Class 0 is the background. Smaller objects lie over larger ones, and crowds are ignored."""
    pairs, entries, classes = _read_files(root, False, train=train, val=val, test=test)
    if len(classes) >= IGNORED:
        raise UserError(f"{root} has {len(classes)} categories, and a mask can hold {IGNORED - 1}.")

    def read(image: str, size: Size) -> tuple[Any, ...]:
        """The size that was drawn on, each object's label and run lengths, and any turn to upright."""
        entry = entries[image]
        turn = turn_to_upright(image, entry.stated_size, size, entry.source)
        size = size if turn is None else size[::-1]
        labels = np.where(entry.crowds, IGNORED, entry.labels(classes) + 1).tolist()
        objects = list(zip(labels, entry.read_run_lengths(size), strict=True))
        return (size, objects) if turn is None else (size, objects, turn)

    options = ReadOptions(skip_unreadable, value_range)
    data, regions = read_annotations(pairs, read, options, pairs.distinct_files)
    data = without_empty_test(data, [bool(region and region[1]) for region in regions])
    return with_masks(data, ["background", *classes], LazyColumn(draw_mask, regions), repr(regions))


def files_by_part(root: Path, keypoints: bool = False) -> dict[str, list[Path]]:
    """The COCO files in and just below a folder."""
    files = []
    for folder in (root, *filter(may_hold_annotations, subfolders(root))):
        own = files_in(folder, ".json")
        files += [file for file in own if (len(own) <= _MOST_TRIED or "coco" in file.name) and is_coco(file)]
    word = "keypoints" if keypoints else "instances"  # COCO's own download has a file of each.
    files = [file for file in files if re.match(f"(person_)?{word}", file.name)] or files
    parts = [
        part_in(file.stem) or (None if file.parent == root else part_in(file.parent.name)) for file in files
    ]
    # Without a file for training, one of no part serves, or else the validation file.
    stand_in = next((part for part in ("train", None, "val") if part in parts), "train")
    return group_by_part(zip(("train" if part == stand_in else part for part in parts), files, strict=True))


def may_hold_annotations(folder: Path) -> bool:
    return folder.name.lower().startswith(("annot", "label")) or bool(part_in(folder.name))


def is_coco(file: Path) -> bool:
    has_content = file.is_file() and file.stat().st_size > 0  # It may be a link that leads nowhere.
    return has_content and _mentions(file, b'"images"', b'"file_name"', b'"category_id"')


def has_shapes(file: Path, kind: str) -> bool:
    """Whether some object has a mask or keypoints, as `kind` asks."""
    return _mentions(file, _SIGNS[kind])


def is_about_keypoints(file: Path) -> bool:
    """A few among many boxes are too few to learn from."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        placed = len(re.findall(_SIGNS[KEYPOINTS.name], content))
        return placed > 0 and 4 * placed >= len(re.findall(b'"bbox"', content))


def notes_paths(file: Path) -> bool:
    return _mentions(file, f'"{NOTED_PATH}"'.encode())


def _mentions(file: Path, *patterns: bytes) -> bool:
    """Without parsing it, as COCO's own takes a while."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(re.search(pattern, content) for pattern in patterns)


def _read_files(
    root: str, keypoints: bool, **given: str | list[str] | Literal[False] | None
) -> tuple[Pairs, dict[str, Entry], list[str]]:
    """The images, their entries, and the classes. A supercategory that no object has is no class."""
    top = existing_folder(root)
    finder = Finder(top)
    files = [
        (part, top / Path(name).expanduser())
        for part, names in given.items()
        for name in ([names] if isinstance(names, str) else names or ())
        if name
    ]
    if not given["train"]:
        usual = _usual_files(top, [part for part in PARTS if given[part] is None], keypoints)
        named = {file.resolve() for _, file in files}
        files += [
            (part, file) for part, file in usual.items() if part == "train" or file.resolve() not in named
        ]
    parts: dict[str, list[str]] = {}
    entries: dict[str, Entry] = {}
    sources: dict[str, Path] = {}
    classes: list[str] = []
    parents: set[str] = set()
    for part, file in sorted(files, key=lambda pair: PARTS.index(pair[0])):
        own, own_parents = _read_file(file, finder, part)
        if twice := [image for image in own if image in entries]:
            raise UserError(f"{file} lists images that {sources[twice[0]]} has too: {some(twice, 3)}.")
        parts.setdefault(part, []).extend(own)
        entries |= own
        sources |= dict.fromkeys(own, file)
        parents |= own_parents
        classes += [kind["name"] for kind in next(iter(own.values())).categories.values()]
    if parents:
        parents.difference_update(*(entry.names for entry in entries.values()))
    if "val" not in parts and any("score" in thing for entry in entries.values() for thing in entry.objects):
        log.warning(
            "Some objects have a model's 'score', so validation may be judged by that model's guesses. "
            "Correct them, or give checked images as dataset.val=FILE."
        )
    return (
        Pairs(top, parts, sources),
        entries,
        [name for name in dict.fromkeys(classes) if name not in parents],
    )


def _usual_files(top: Path, parts: Sequence[str], keypoints: bool) -> dict[str, Path]:
    forms = [_WITH_KEYPOINTS, *_USUAL] if keypoints else _USUAL
    found = {
        part: next(filter(None, (sorted(top.glob(form.format(part))) for form in forms)), [])
        for part in parts
    }
    if not found["train"]:
        found = {part: files for part, files in files_by_part(top, keypoints).items() if part in parts}
    if "train" not in found:
        raise UserError(f"{top} has no annotations/instances_train*.json. Name the file with dataset.train=…")
    for part, files in found.items():
        if len(files) > 1:
            raise UserError(f"{some(files)} could each be the {part} part. Choose with dataset.{part}=…")
    return {part: files[0] for part, files in found.items() if files}


def _read_file(file: Path, finder: Finder, part: str) -> tuple[dict[str, Entry], set[str]]:
    """The entries by image, and the names of the categories that are the supercategory of another."""
    content = read_json(file)
    objects = defaultdict(list)
    try:
        listed = sorted(content["categories"], key=lambda category: category["id"])
        categories = {category["id"]: category | {"name": str(category["name"])} for category in listed}
        parents = {
            str(kind.get("supercategory")) for kind in listed if kind.get("supercategory") != kind["name"]
        }
        images = {image["id"]: image for image in content["images"]}
        names = [image["file_name"].replace("\\", "/") for image in images.values()]
        for thing in content.get("annotations", []) if part == "test" else content["annotations"]:
            objects[thing["image_id"]].append(thing)
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{file} is not in COCO's format: {fault}.") from None
    if not images or len(set(names)) < len(content["images"]):
        raise UserError(f"{file} must list some images, each with an id and a file_name of its own.")
    if lost := [key for key in objects if key not in images]:
        raise UserError(f"{file} has annotations of image_ids that it does not list: {some(lost)}.")
    split = file.stem.removeprefix("instances_").removeprefix("person_keypoints_")
    bases = [finder.root / above / name for name in (split, part, "") for above in ("", "images")]
    paths = _noted_paths(file, images.values())
    paths = paths or finder.locate(names, [file.parent, *bases], file, [split, part])
    entries = {
        path: Entry(f"{file}, {name}", (image.get("height"), image.get("width")), objects[key], categories)
        for path, name, (key, image) in zip(paths, names, images.items(), strict=True)
    }
    return entries, parents & {kind["name"] for kind in categories.values()}


def _noted_paths(file: Path, images: Iterable[Mapping[str, Any]]) -> list[str]:
    """`predict` notes where each image lies, beside the short file_name that annotation tools match."""
    noted = [image.get(NOTED_PATH) for image in images]
    if not all(isinstance(path, str) for path in noted):
        return []
    paths = [str(through_archives(os.path.normpath(file.parent / str(path)))) for path in noted]
    return paths if any(map(os.path.isfile, paths)) else []
