"""Pascal VOC: an XML file of boxes or a mask for each image, and lists of ids that make the parts."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from natsort import natsorted
from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.boxes import BoxFitter, turn_to_upright, turned
from visionrig.data.readers.colour_tables import Colours
from visionrig.data.readers.labels import label_text, warn_of_misspellings
from visionrig.data.readers.masks import MASK_PAIRING, from_masks
from visionrig.data.readers.pairs import BadAnnotation, Pairing, checked
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.readers.tree import files_in, part_named
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.masks import IGNORED, MASKS
from visionrig.data.text import read_text
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_BOXES = Pairing(("annotations", "annots", "annotation", "labels", "xml", "xmls"), ("{}.xml",))
_MASKS = Pairing(("segmentationclass",), MASK_PAIRING.patterns)
_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_SIDES = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class _Objects:
    stated_size: tuple[int | None, ...]
    names: list[str]
    boxes: np.ndarray
    difficult: np.ndarray


def voc(
    root: str,
    names: Names | None = None,
    colors: Colours | None = None,
    ignore_index: NonNegativeInt | None = IGNORED,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """Boxes, unless the task learns from masks."""
    as_masks = target_kind == MASKS.name
    top, parts, files = (_MASKS if as_masks else _BOXES).files(root)
    parts = _parts(top / "ImageSets" / ("Segmentation" if as_masks else "Main"), parts, files)
    if as_masks:
        if not names and not colors:
            colors = "labelmap.txt" if (top / "labelmap.txt").is_file() else None
            names = _CLASSES.split() if not colors and top.name.startswith("VOC20") else None
        used = {image: files[image] for each in parts.values() for image in each}
        return from_masks(top, parts, used, names, ignore_index, colors, skip_unreadable, value_range)
    if colors or ignore_index != IGNORED:
        raise UserError("dataset.colors and dataset.ignore_index are for masks, under task=segmentation.")
    return _boxes(top, parts, files, names, skip_unreadable, value_range)


def _boxes(
    top: Path,
    parts: Mapping[str, list[str]],
    files: Mapping[str, Path | None],
    names: Names | None,
    skip_unreadable: bool,
    value_range: ValueRange | None,
) -> ImageSet:
    fitter, seen = BoxFitter(), list(map(str, names or ()))

    def read(image: str, size: Size) -> tuple[Boxes, list[str]]:
        found = _objects(file := files[image] or Path())
        if names and (unknown := [each for each in found.names if each not in seen]):
            raise BadAnnotation(f"{file}: it has the class '{unknown[0]}', which is not in dataset.names")
        boxes = turned(found.boxes, turn_to_upright(image, found.stated_size, size, file), size)
        return fitter.fit(
            Boxes(boxes, np.arange(len(boxes)), difficult=found.difficult), size, file
        ), found.names

    data, found = checked(parts, top, read, skip_unreadable, value_range)
    counts = Counter(name for each in found if each for name in each[1])
    if not counts:
        raise UserError(f"No image in {top} has an object with a bndbox.")
    warn_of_misspellings(counts)
    number = {name: index for index, name in enumerate(seen or natsorted(sorted(counts)))}
    # Until the classes are known, a box's label is its place among its file's names.
    numbered = [
        each and each[0].renumbered(np.array([number[name] for name in each[1]], np.int64)) for each in found
    ]
    return fitter.finish(data, list(number), numbered)


def _objects(file: Path) -> _Objects:
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        raise BadAnnotation(f"{file}: it is not well-formed XML ({error})") from None
    objects = root.findall("object")  # A person's head and hands lie deeper, and are no objects.
    try:
        names = [label_text(each.findtext("name") or "") for each in objects]
        boxes = np.array(
            [[float(each.findtext(f"bndbox/{side}", "")) for side in _SIDES] for each in objects]
        )
        size = tuple(int(float(root.findtext(f"size/{side}") or 0)) or None for side in ("height", "width"))
    except (ValueError, OverflowError):
        names = [""]
    if root.tag != "annotation" or not all(names):
        raise BadAnnotation(f"{file}: it must be an annotation, in which each object has a name and a bndbox")
    # VOC counts pixels from 1, and includes the last. A box that was only a click keeps its lack of size.
    boxes = boxes.reshape(-1, 4)
    boxes[:, :2] -= (boxes[:, 2:] > boxes[:, :2]) & (boxes[:, :2] >= 1)
    difficult = [(each.findtext("difficult") or "").strip().lower() in ("1", "true") for each in objects]
    return _Objects(size, names, boxes, np.array(difficult, bool))


def _parts(
    folder: Path, parts: dict[str, list[str]], files: Mapping[str, Path | None]
) -> dict[str, list[str]]:
    """By the lists in `folder`, if there are any. An image that has not been annotated is left out."""
    found = files_in(folder, ".txt") if folder.is_dir() else []
    lists = {part_named(each.stem) or each.stem.lower(): each for each in found}
    if "train" not in lists and (whole := lists.get("trainval") or lists.get("default")):
        lists["train"] = whole
    if "train" in lists:
        by_id = {Path(image).stem: image for image in files}
        by_id |= {f"{Path(image).parent.name}/{Path(image).stem}": image for image in files}
        parts = {part: _listed(lists[part], by_id) for part in PARTS if part in lists}
        if lists["train"].stem.lower() == "trainval":
            held = set(parts.get("val", ()))
            parts["train"] = [each for each in parts["train"] if each not in held]
    if bare := [image for each in parts.values() for image in each if files[image] is None]:
        log.warning(
            f"Not using {len(bare):,} images that have no annotation file of their name: {some(bare, 3)}"
        )
    return {part: [image for image in images if files[image]] for part, images in parts.items()}


def _listed(file: Path, by_id: Mapping[str, str]) -> list[str]:
    lines = [line.strip().replace("\\", "/") for line in read_text(file).splitlines() if line.strip()]
    found = {
        line: by_id.get(line) or by_id.get(Path(line).name) or by_id.get(Path(line).stem) for line in lines
    }
    if lost := [line for line, image in found.items() if image is None]:
        log.warning(f"{file} lists {len(lost):,} images that are not there: {some(lost, 3)}")
    return list(filter(None, found.values()))


def recognize(path: Path, wish: Wish) -> list[Reading]:
    """Boxes if it has them, unless the command asks for masks."""
    if not path.is_dir():
        return []
    has_masks = (path / "ImageSets").is_dir() and bool(_MASKS.sample(path))
    for file in () if has_masks and wish.kind == MASKS.name else _BOXES.sample(path):
        with suppress(BadAnnotation, UserError):
            if _objects(file).names:
                return [Reading("voc", path, BOXES.name, replaces="masks" if has_masks else "")]
    return [Reading("voc", path, MASKS.name, replaces="masks")] if has_masks else []
