"""COCO's JSON: as boxes, or as masks drawn from its polygons and run lengths."""

import mmap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.imageset import PARTS, ImageSet, digest_of
from visionrig.data.readers.boxes import BoxFitter, turn_to_upright, turned, without_empty_test
from visionrig.data.readers.finding import Finder
from visionrig.data.readers.pairs import BadAnnotation, checked
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.readers.run_lengths import Regions, run_lengths
from visionrig.data.readers.tree import existing_folder, files_in, has_files, part_in, subfolders
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.masks import IGNORED, MASKS
from visionrig.errors import UserError, require_extra, some
from visionrig.ranges import ValueRange
from visionrig.system.storage import read_json

_USUAL = ("annotations/instances_{}*.json", "annotations/{}*.json", "{}*/*.coco.json", "{}*.json")
_MOST_TRIED = 20  # A folder with more JSON files than this has one for each image.


@dataclass(frozen=True)
class _Entry:
    file: Path
    name: str  # of the image
    stated_size: tuple[Any, Any]
    objects: list[dict[str, Any]]
    categories: dict[Any, str]

    @property
    def source(self) -> str:
        return f"{self.file}, {self.name}"


@dataclass(frozen=True)
class _Index:
    top: Path
    parts: dict[str, list[str]]
    entries: dict[str, _Entry]  # by image
    classes: list[str]
    legacy: bool

    @property
    def files(self) -> list[Path]:
        return sorted({entry.file for entry in self.entries.values()})

    def labels(self, entry: _Entry) -> np.ndarray:
        ids = [each.get("category_id") for each in entry.objects]
        if unknown := [
            each for each in ids if not isinstance(each, int | str) or each not in entry.categories
        ]:
            raise BadAnnotation(f"{entry.source}: the category_id {unknown[0]} is not among the categories")
        return np.array([self.classes.index(entry.categories[each]) for each in ids], np.int64)

    def crowds(self, entry: _Entry) -> np.ndarray:
        """CVAT, which gives each object the attribute `occluded`, marks every painted mask as a crowd."""
        from_cvat = (
            "occluded" in (each.get("attributes") or ()) and not self.legacy for each in entry.objects
        )
        return np.array([bool(each.get("iscrowd")) for each in entry.objects], bool) & ~np.fromiter(
            from_cvat, bool
        )


def coco(
    root: str,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    legacy: bool = False,
) -> ImageSet:
    index, fitter = _index(root, {"train": train, "val": val, "test": test}, legacy), BoxFitter(legacy)

    def read(image: str, size: Size) -> Boxes:
        entry = index.entries[image]
        turn, labels = turn_to_upright(image, entry.stated_size, size, entry.source), index.labels(entry)
        try:
            boxes = np.array([each["bbox"] for each in entry.objects], np.float64).reshape(len(labels), 4)
        except (KeyError, TypeError, ValueError):
            raise BadAnnotation(f"{entry.source}: each object needs a bbox of four numbers") from None
        boxes[:, 2:] += boxes[:, :2]
        return fitter.fit(
            Boxes(turned(boxes, turn, size), labels, crowds=index.crowds(entry)), size, entry.source
        )

    data, found = checked(index.parts, index.top, read, skip_unreadable, value_range, index.files)
    return fitter.finish(data, index.classes, found)


def coco_masks(
    root: str,
    train: str | None = None,
    val: str | None = None,
    test: str | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    legacy: bool = False,
) -> ImageSet:
    """Class 0 is the background. Smaller objects lie over larger ones, and crowds are ignored."""
    require_extra("pycocotools", "coco", "Reading COCO's masks")
    index = _index(root, {"train": train, "val": val, "test": test}, legacy)
    if len(index.classes) >= IGNORED:
        raise UserError(f"{root} has {len(index.classes)} categories, and a mask can hold {IGNORED - 1}.")

    def read(image: str, size: Size) -> tuple[Any, ...]:
        entry = index.entries[image]
        turn = turn_to_upright(image, entry.stated_size, size, entry.source)
        size, turns = (size, []) if turn is None else (size[::-1], [turn])
        labels = np.where(index.crowds(entry), IGNORED, index.labels(entry) + 1).tolist()
        runs = [run_lengths(each.get("segmentation"), size, entry.source) for each in entry.objects]
        return size, list(zip(labels, runs, strict=True)), *turns

    data, found = checked(index.parts, index.top, read, skip_unreadable, value_range, index.files)
    data = without_empty_test(data, [bool(each and each[1]) for each in found])
    digest, classes = digest_of(data.digest, repr(found)), ["background", *index.classes]
    return replace(data, kind=MASKS, classes=classes, targets=Regions(found), digest=digest)


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """Boxes, unless the command asks for masks."""
    root = path
    if path.is_file():
        if path.suffix.lower() != ".json" or not _is_coco(path):
            return []
        is_inner = _may_hold_files(path.parent) or not has_files(path.parent)
        root = path.parent.parent if is_inner else path.parent
    found = _files_by_part(root)
    if path.is_file():
        found = found | {"train": [path]} if path in found.get("train", ()) else {"train": [path]}
    dataset, kind = (
        ("coco_masks", MASKS) if wish.kind == MASKS.name or wish.dataset == "coco_masks" else ("coco", BOXES)
    )
    others = {part: files[0] for part, files in found.items() if len(files) == 1}
    chosen = (others | {"train": each} for each in found.get("train", ()) if has_files(root))
    return [
        Reading(
            dataset,
            root,
            kind.name,
            {part: each[part].relative_to(root).as_posix() for part in PARTS if part in each},
        )
        for each in chosen
    ]


def _may_hold_files(folder: Path) -> bool:
    return folder.name.lower().startswith(("annot", "label")) or bool(part_in(folder.name))


def _files_by_part(root: Path) -> dict[str, list[Path]]:
    folders = [root, *filter(_may_hold_files, subfolders(root))]
    listings = (files_in(each, ".json") for each in folders)
    files = [
        file
        for each in listings
        for file in each
        if (len(each) <= _MOST_TRIED or "coco" in file.name) and _is_coco(file)
    ]
    found: dict[str | None, list[Path]] = defaultdict(list)
    for file in [each for each in files if each.name.startswith("instances")] or files:
        found[part_in(file.stem) or (part_in(file.parent.name) if file.parent != root else None)].append(file)
    found["train"] = found["train"] or found[None] or found.pop("val", [])
    return {part: found[part] for part in PARTS if found[part]}


def _is_coco(file: Path) -> bool:
    """Without parsing it, as COCO's own takes a while."""
    if not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in (b'"images"', b'"file_name"', b'"category_id"'))


def _index(root: str, given: Mapping[str, str | None], legacy: bool) -> _Index:
    finder, parts = Finder(top := existing_folder(root)), {}
    entries: dict[str, _Entry] = {}
    classes: dict[str, None] = {}
    parents: set[str] = set()
    files = {part: top / Path(name).expanduser() for part, name in given.items() if name}
    if "train" not in files:
        usual = _usual_files(top, ["train"] if files else list(PARTS))
        files = {part: each for part in PARTS if (each := files.get(part) or usual.get(part))}
    for part, file in files.items():
        own, own_parents = _entries(file, finder, part)
        if twice := [each for each in own if each in entries]:
            raise UserError(f"{file} lists images that another part has too: {some(twice, 3)}.")
        parts[part], entries, parents = list(own), entries | own, parents | own_parents
        classes |= dict.fromkeys(next(iter(own.values())).categories.values())
    if parents and not legacy:
        for entry in entries.values():
            ids = [each.get("category_id") for each in entry.objects]
            parents -= {entry.categories.get(each) for each in ids if isinstance(each, int | str)}
    return _Index(top, parts, entries, [each for each in classes if legacy or each not in parents], legacy)


def _usual_files(top: Path, parts: list[str]) -> dict[str, Path]:
    found = {
        part: next(filter(None, (sorted(top.glob(each.format(part))) for each in _USUAL)), [])
        for part in parts
    }
    if not found["train"]:
        found = {part: files for part, files in _files_by_part(top).items() if part in parts}
    if "train" not in found:
        raise UserError(f"{top} has no annotations/instances_train*.json. Name the file with dataset.train=…")
    for part, files in found.items():
        if len(files) > 1:
            raise UserError(f"{some(files)} could each be the {part} part. Choose with dataset.{part}=…")
    return {part: files[0] for part, files in found.items() if files}


def _entries(file: Path, finder: Finder, part: str) -> tuple[dict[str, _Entry], set[str]]:
    """By image; and the names of the categories that are the supercategory of another."""
    content, objects = read_json(file), defaultdict(list)
    try:
        listed = sorted(content["categories"], key=lambda each: each["id"])
        categories = {each["id"]: str(each["name"]) for each in listed}
        parents = {
            str(each.get("supercategory")) for each in listed if each.get("supercategory") != each["name"]
        }
        images = {each["id"]: each for each in content["images"]}
        names = [each["file_name"].replace("\\", "/") for each in images.values()]
        for each in content.get("annotations", []) if part == "test" else content["annotations"]:
            objects[each["image_id"]].append(each)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{file} is not in COCO's format: {'it lacks ' if isinstance(error, KeyError) else ''}{error}."
        ) from None
    if not images or len(set(names)) < len(content["images"]):
        raise UserError(f"{file} must list some images, each with an id and a file_name of its own.")
    if lost := [each for each in objects if each not in images]:
        raise UserError(f"{file} has annotations of image_ids that it does not list: {some(lost)}.")
    split = file.stem.removeprefix("instances_")
    places = [
        file.parent,
        *(finder.root / above / each for each in (split, part, "") for above in ("", "images")),
    ]
    paths = finder.locate(names, places, file, [split, part])
    entries = {
        path: _Entry(file, name, (each.get("height"), each.get("width")), objects[key], categories)
        for path, name, (key, each) in zip(paths, names, images.items(), strict=True)
    }
    return entries, parents & set(categories.values())
