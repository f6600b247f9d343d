"""YOLO's text labels, and the YAML file in which Ultralytics names a set's classes and parts.

An object is a line with its class, and its box or polygon from 0 to 1.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, NamedTuple

import numpy as np
import yaml
from PIL import Image, ImageDraw
from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.files import (
    Finder,
    existing_folder,
    files_in,
    has_files,
    image_files,
    part_named,
    read_lines,
    read_typed_lines,
    through_wrappers,
)
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.annotated.checking import BoxFitter, read_annotations, with_masks
from visionrig.data.readers.annotated.pairing import Pairing, Pairs, annotation_lookup
from visionrig.data.readers.annotated.yolo_lines import (
    Shape,
    guess_keypoint_shape,
    look_like_keypoints,
    read_keypoints,
    read_shapes,
)
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.stores.archives import through_archives
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.instances import INSTANCES, Instances
from visionrig.data.targets.kind import LazyColumn
from visionrig.data.targets.labels import distinct_names
from visionrig.data.targets.masks import IGNORED, MASKS, Mask
from visionrig.data.targets.poses import KEYPOINTS, Poses, Skeleton, numbered_points, usual_areas
from visionrig.data.targets.run_lengths import from_segmentation
from visionrig.errors import UserError, some
from visionrig.ranges import Auto, Names, ValueRange
from visionrig.system.console import log
from visionrig.system.storage import read_json

YOLO_PAIRING = Pairing(("labels",), ("{}.txt",))
_FEW = 8  # images
_BACKGROUNDS = re.compile("background|negative|empty", re.IGNORECASE)
_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")

MissingLabels = Literal["auto", "empty", "skip"]


class _Objects(NamedTuple):
    boxes: Boxes
    size: Size
    polygons: list[Shape]  # They are kept only if masks are to be drawn.


def yolo(
    root: str,
    names: Names | dict[NonNegativeInt, str | int] | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
    missing_labels: MissingLabels = "auto",
    keypoints: bool | Auto = "auto",
) -> ImageSet:
    """`root` is the set's folder or its YAML file."""
    pairs, description = find_pairs(root)
    folders = sorted({file.parent for file in pairs.files.values() if file})
    known = _by_number(names or _find_names(description, pairs.top, folders))
    pairs = _settle_missing_labels(pairs, folders, missing_labels)
    kind = {own.name: own for own in (INSTANCES, KEYPOINTS)}.get(target_kind or "", BOXES)
    keypoints = has_keypoints(keypoints, description, pairs)
    if kind == KEYPOINTS:
        skeleton, columns = _find_skeleton(description, pairs, keypoints)
    fitter = BoxFitter()
    as_masks = target_kind == MASKS.name

    def read(image: str, size: Size) -> _Objects:
        file = pairs.files[image]
        shapes = read_shapes(file, keypoints) if file else []
        labels = [label for label, _ in shapes]
        if known and (beyond := [label for label in labels if label not in known]):
            raise UserError(f"{file}: it has the label {beyond[0]}, beyond the {len(known)} classes")
        if (as_masks or kind == INSTANCES) and any(len(corners) == 2 for _, corners in shapes):
            raise UserError(f"{file}: it has a box, and a mask needs polygons")
        extents = [[xy.min(0), xy.max(0)] if len(xy) > 2 else xy for _, xy in shapes]
        boxes = Boxes(np.reshape(extents, (-1, 4)) * np.tile(size[::-1], 2), np.array(labels, np.int64))
        if kind == INSTANCES:
            boxes = Instances.of(boxes, [_fill(corners, size, file) for _, corners in shapes], size)
        if kind == KEYPOINTS:
            points, flags = read_keypoints(file, len(skeleton.names), columns)
            boxes = Poses.of(boxes, points * size[::-1], flags, skeleton, usual_areas(boxes.boxes))
        return _Objects(fitter.fit(boxes, size, file), size, shapes if as_masks else [])

    data, images = read_annotations(pairs, read, ReadOptions(skip_unreadable, value_range))
    labels = [label for objects in images if objects for label in objects.boxes.labels.tolist()]
    if not labels:
        raise UserError(f"No image in {pairs.top} has an object. An image's labels lie in labels/NAME.txt.")
    known = known or _by_number(range(max(labels) + 1))
    table = np.full(max(known) + 1, -1)
    table[list(known)] = range(len(known))
    targets = [objects.boxes.renumbered(table) if objects else None for objects in images]
    data = fitter.finish(data, distinct_names(known.values()), targets, kind)
    if not as_masks:
        return data
    if len(known) >= IGNORED:
        raise UserError(f"{root} has {len(known)} classes, and a mask can hold {IGNORED - 1}.")
    polygons = (corners for objects in images if objects for _, corners in objects.polygons)
    masks = LazyColumn(partial(_draw_mask, table), images)
    return with_masks(data, ["background", *data.classes], masks, *polygons)


def has_keypoints(setting: bool | Auto, description: Mapping[str, Any], pairs: Pairs) -> bool:
    if setting != "auto":
        return bool(setting)
    return "kpt_shape" in description or look_like_keypoints(pairs.distinct_files)


def _fill(corners: np.ndarray, size: Size, file: Path | None) -> bytes:
    mask = from_segmentation([(corners * size[::-1]).ravel().tolist()], size)
    if mask is None:
        raise UserError(f"{file}: a polygon lies far outside its image. Its corners must run from 0 to 1")
    return mask["counts"]


def _find_skeleton(description: Mapping[str, Any], pairs: Pairs, keypoints: bool) -> tuple[Skeleton, int]:
    """The set's points, and how many numbers a line has for each."""
    if not keypoints:
        raise UserError(
            f"The labels in {pairs.top} seem to have no keypoints. If they do, set dataset.keypoints=true."
        )
    shape = description.get("kpt_shape") or guess_keypoint_shape(pairs.distinct_files)
    if isinstance(shape, str) or not re.fullmatch(r"[1-9]\d* [23]", " ".join(map(str, shape))):
        raise UserError(f"{pairs.top}: kpt_shape must be the number of keypoints and 2 or 3, as in [17, 3].")
    count, columns = map(int, shape)
    names = description.get("kpt_names") or []
    if isinstance(names, dict):  # Ultralytics lists them by class. A place must mean the same in all.
        names, *others = names.values()
        names = names if all(other == names for other in others) else []
    are_usable = len(set(map(str, names))) == len(names) == count
    skeleton = Skeleton.named(names if are_usable else numbered_points(count))
    if description.get("flip_idx"):
        skeleton = skeleton.with_opposites(description["flip_idx"], pairs.top)
    return skeleton, columns


def _draw_mask(table: np.ndarray, objects: _Objects) -> Mask:
    """Smaller objects lie over larger ones."""
    mask = Image.new("L", objects.size[::-1])
    for label, corners in sorted(objects.polygons, key=lambda shape: -np.ptp(shape[1], axis=0).prod()):
        ImageDraw.Draw(mask).polygon((corners * mask.size).ravel().tolist(), int(table[label]) + 1)
    return Mask(np.array(mask))


def find_pairs(root: str) -> tuple[Pairs, dict[str, Any]]:
    """The images with their files of labels, and what the set's YAML file says."""
    path = through_archives(root)
    files = [path]
    if not path.is_file():
        files = next(filter(None, map(find_descriptions, through_wrappers(existing_folder(path)))), [])
    if len(files) > 1:
        raise UserError(f"{some(files)} could each describe the set. Set dataset.root to one of them.")
    description = read_description(files[0]) if files else {}
    if not lists_images(description):
        return YOLO_PAIRING.find(str(files[0].parent if files else path)), description
    parts = _list_parts(files[0], description)
    look_up = annotation_lookup(YOLO_PAIRING.patterns)
    images = chain.from_iterable(parts.values())
    labels = {image: look_up(_among_labels(Path(image))) or look_up(Path(image)) for image in images}
    return Pairs(files[0].parent, parts, labels), description


def _among_labels(image: Path) -> Path:
    """Ultralytics puts `labels` in place of the last folder that is called `images`."""
    before, found, after = image.as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else image


def _settle_missing_labels(pairs: Pairs, folders: Sequence[Path], meaning: MissingLabels) -> Pairs:
    """In YOLO's format, an image without a file of labels has no objects. But it may only lack its file."""
    used = set(pairs.files.values())
    unused = [file for folder in folders for file in files_in(folder, ".txt") if file not in used]
    orphans = [file for file in unused if file.stem != "classes" and not file.name.startswith("README")]
    # A test part without any labels was published so, and is not scored.
    judged = [
        images for part, images in pairs.parts.items() if part != "test" or any(map(pairs.files.get, images))
    ]
    images = list(chain.from_iterable(judged))
    if meaning == "auto" and folders and (doubt := _doubt_empty_images(images, pairs.files, orphans)):
        raise UserError(
            f"{doubt} Add their labels, leave them out with dataset.missing_labels=skip, or say that they "
            "show no object with dataset.missing_labels=empty."
        )
    if orphans:
        log.warning(f"Not using {len(orphans):,} label files that match no image: {some(orphans, 3)}")
    if meaning != "skip":
        return pairs
    labelled = {part: list(filter(pairs.files.get, own)) for part, own in pairs.parts.items()}
    return replace(pairs, parts=labelled)


def _doubt_empty_images(
    images: list[str], files: Mapping[str, Path | None], orphans: list[Path]
) -> str | None:
    bare = [
        image for image in images if not files[image] and not _BACKGROUNDS.search(Path(image).parent.name)
    ]
    labelled_folders = {os.path.dirname(image) for image in images if files[image]}  # noqa: PTH120
    if folders := sorted({str(Path(image).parent) for image in bare} - labelled_folders):
        return f"No image in {some(folders, 3)} has a file of labels."
    if bare and orphans:
        return (
            f"{len(orphans):,} label files match no image, as {orphans[0]}, while {len(bare):,} images have "
            f"no label file, as {bare[0]}."
        )
    if len(bare) > max(_FEW, len(images) / 2):
        return f"{len(bare):,} of the {len(images):,} images have no file of labels: {some(bare, 3)}."
    return None


def read_description(file: Path) -> dict[str, Any]:
    """Its content, or nothing if it is about something else. All of it is text, as a class may be "no"."""
    # YAML allows neither tabs nor the no-break spaces of a web page for its layout.
    text = "".join(read_typed_lines(file)).expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    try:
        content = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        if "names:" in text:
            raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
        return {}
    if not isinstance(content, dict):
        return {}
    return content if isinstance(content.get("names"), list | dict) or {"nc", "train"} <= set(content) else {}


def find_descriptions(folder: Path) -> list[Path]:
    """Of several, the one with the usual name if there is one."""
    files = list(filter(read_description, files_in(folder, ".yaml", ".yml")))
    return [file for file in files if file.stem in ("data", "dataset")][:1] or files


def lists_images(description: Mapping[str, Any]) -> bool:
    return "train" in map(part_named, description)


def _by_number(names: Any) -> dict[int, str]:
    """From a list, or from a mapping whose numbers may have gaps."""
    try:
        pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
        return dict(sorted((int(number), str(name) or str(number)) for number, name in pairs))
    except ValueError:
        raise UserError(
            f"The classes' names must be a list, or have whole numbers as keys, unlike {some(names, 3)}."
        ) from None


def _find_names(description: Mapping[str, Any], top: Path, folders: list[Path]) -> Any:
    """As `_by_number` takes them. A file of names may lie at the top, or in the `folders` of labels."""
    if description.get("names"):
        return description["names"]
    notes = top / "notes.json"  # Label Studio writes this, as its classes.txt has no numbers.
    if notes.is_file():
        with suppress(KeyError, TypeError, ValueError):
            return {int(kind["id"]): kind["name"] for kind in read_json(notes)["categories"]}
    for folder, pattern in product([top, top / "labels", *folders], _NAME_FILES):
        if files := sorted(folder.glob(pattern)):
            return read_lines(files[0])
    return range(int(description["nc"])) if str(description.get("nc")).isdigit() else []


def _list_parts(file: Path, description: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each part's images. An entry is a folder, a text file of paths, or a list of those."""
    parts: dict[str, list[str]] = {}
    entries = {part_named(key): value for key, value in description.items()}
    finder = Finder(file.parent)
    for part in PARTS:
        entry = entries.get(part)
        if entry in (None, "", "null", "~", []):
            continue
        names = entry if isinstance(entry, list) else [entry]
        places = [_locate(name, file, description) for name in names]
        if None in places:
            lost = names[places.index(None)]
            if part == "train":
                raise UserError(f"{file} puts the training images in {lost}, which is not there.")
            log.warning(
                f"{file} puts the {part} images in {lost}, which is not there. That part is left out."
            )
            continue
        images: list[str] = []
        for place in filter(None, places):
            if place.is_dir():
                images += image_files(place)
            else:
                images += finder.locate(read_lines(place), [place.parent, finder.root], place, [part])
        if same := [other for other in parts if set(parts[other]) == set(images)]:
            log.info(f"data: {file} names the {same[0]} images for {part} too. They serve only {same[0]}.")
        else:
            parts[part] = list(dict.fromkeys(images))
    return parts


def _locate(entry: object, file: Path, description: Mapping[str, Any]) -> Path | None:
    """As Ultralytics finds it, or else by ever fewer of its last folders, since the set may have moved."""
    written = str(entry).replace("\\", "/")
    root = Path(str(description.get("path") or "")).expanduser()
    steps = PureWindowsPath(written).parts
    tails = (file.parent.joinpath(*steps[start:]) for start in range(len(steps)) if ".." not in steps[start:])
    for place in (file.parent / root / written, *tails, file.parent.parent / root.name / written):
        if place.is_file() or (place.is_dir() and has_files(place)):
            return Path(os.path.normpath(place))
    return None
