"""Pascal VOC: an XML file of boxes or a mask for each image, and lists of ids that make the parts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from natsort import natsorted
from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.files import files_in, part_named, read_lines, read_text
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.readers.annotated.checking import (
    BoxFitter,
    around_rotated,
    read_annotations,
    turn_to_upright,
)
from visionrig.data.readers.annotated.mask_files import Colours
from visionrig.data.readers.annotated.masks import MASK_PAIRING, read_ids, read_masks
from visionrig.data.readers.annotated.pairing import Pairing, Pairs
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import INSTANCES, Instances, masks_by_id
from visionrig.data.targets.labels import class_numbers, label_text, unify_spellings, warn_of_misspellings
from visionrig.data.targets.masks import IGNORED, MASKS
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log
from visionrig.system.threads import in_threads

VOC_BOXES = Pairing(("annotations", "annots", "annotation", "labels", "xml", "xmls"), ("{}.xml",))
VOC_MASKS = Pairing(("segmentationclass",), MASK_PAIRING.patterns)
VOC_OBJECTS = Pairing(("segmentationobject",), MASK_PAIRING.patterns)
_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_SIDES = ("xmin", "ymin", "xmax", "ymax")


def voc(
    root: str,
    names: Names | None = None,
    colors: Colours | None = None,
    ignore_index: NonNegativeInt | None = IGNORED,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """Boxes, unless the task learns from masks or instances."""
    as_masks = target_kind in (MASKS.name, INSTANCES.name)
    options = ReadOptions(skip_unreadable, value_range)
    pairs = (VOC_MASKS if as_masks else VOC_BOXES).find(root)
    pairs = _divide(pairs, pairs.top / "ImageSets" / ("Segmentation" if as_masks else "Main"))
    if not as_masks:
        if colors or ignore_index != IGNORED:
            raise UserError("dataset.colors and dataset.ignore_index are for masks, under task=segmentation.")
        return _read_boxes(pairs, list(map(str, names or ())), options)
    if not names and not colors:
        colors = "labelmap.txt" if (pairs.top / "labelmap.txt").is_file() else None
        names = _CLASSES.split() if not colors and pairs.top.name.startswith("VOC20") else None
    data = read_masks(pairs, names, ignore_index, colors, options)
    return data if target_kind == MASKS.name else _as_instances(data, VOC_OBJECTS.find(root))


def _as_instances(data: ImageSet, pairs: Pairs) -> ImageSet:
    """An object is of the class that most of its pixels have. The background is first, or is so named."""
    names = [name.strip("_").lower() for name in data.classes]
    background = names.index("background") if "background" in names else 0
    labels = np.delete(range(len(data.classes)), background)
    used = set(np.concatenate(list(data.parts.values())).tolist())

    def read(row: int) -> Instances | None:
        if row not in used:
            return None
        classes = data.targets[row].mask
        file = pairs.files.get(str(pairs.top / data.name(row)))
        ids = read_ids(file) if file else None
        if ids is None or ids.shape != classes.shape:
            raise UserError(f"{data.name(row)} has no mask of its size in SegmentationObject.")
        votes = np.bincount((256 * ids + classes).ravel(), minlength=256 * (ids.max() + 1)).reshape(-1, 256)
        votes = votes[1:, labels]
        objects = Instances.around(list(masks_by_id(ids).values()), votes.argmax(1), ids.shape)
        return objects.only(votes.any(1))

    targets = list(in_threads("Finding objects", read, len(data.labels)))
    return BoxFitter().finish(data, [data.classes[label] for label in labels], targets, INSTANCES)


def _read_boxes(pairs: Pairs, classes: list[str], options: ReadOptions) -> ImageSet:
    fitter = BoxFitter()

    def read(image: str, size: Size) -> tuple[Boxes, list[str]]:
        file = pairs.files[image] or Path()
        target, names, stated_size = read_objects(file)
        if classes and (unknown := [name for name in names if name not in classes]):
            raise UserError(f"{file}: it has the class '{unknown[0]}', which is not in dataset.names")
        return fitter.fit(target, size, file, turn_to_upright(image, stated_size, size, file)), names

    data, images = read_annotations(pairs, read, options)
    counts = Counter(name for _, names in filter(None, images) for name in names)
    if not counts:
        raise UserError(f"No image in {pairs.top} has an object with a bndbox.")
    usual = {name: name for name in classes} or unify_spellings(counts)
    warn_of_misspellings({name: count for name, count in counts.items() if usual[name] == name})
    classes = list(dict.fromkeys(classes)) or natsorted(sorted(set(usual.values())))
    targets = [
        image and image[0].renumbered(class_numbers(map(usual.__getitem__, image[1]), classes))
        for image in images
    ]
    return fitter.finish(data, classes, targets)


def read_objects(file: Path) -> tuple[Boxes, list[str], list[int | None]]:
    """The boxes, their names, and the image's stated size. A box's label is its place among those names."""
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        raise UserError(f"{file}: it is not well-formed XML ({error})") from None
    objects = root.findall("object")  # A person's head and hands lie deeper, and are no objects.
    try:
        names = [label_text(thing.findtext("name") or "") for thing in objects]
        corners = [float(thing.findtext(f"bndbox/{side}", "")) for thing in objects for side in _SIDES]
        size = [int(float(root.findtext(f"size/{side}") or 0)) or None for side in ("height", "width")]
    except (ValueError, OverflowError):
        names = [""]
    if root.tag != "annotation" or not all(names):
        raise UserError(f"{file}: it must be an annotation, in which each object has a name and a bndbox")
    # VOC counts pixels from 1, and includes the last. A box that was only a click keeps its lack of size.
    boxes = np.reshape(corners, (-1, 4))
    boxes[:, :2] -= (boxes[:, 2:] > boxes[:, :2]) & (boxes[:, :2] >= 1)
    boxes = around_rotated(boxes, list(map(_rotation_of, objects)))
    difficult = [(thing.findtext("difficult") or "").strip().lower() in ("1", "true") for thing in objects]
    return Boxes(boxes, np.arange(len(boxes)), difficult=np.array(difficult, bool)), names, size


def _rotation_of(thing: ElementTree.Element) -> float:
    """In degrees, as CVAT gives it. A user's own attribute of that name may hold words."""
    try:
        return float(thing.findtext("attributes/attribute[name='rotation']/value") or 0)
    except ValueError:
        return 0


def _divide(pairs: Pairs, folder: Path) -> Pairs:
    """By the lists in `folder`, if there are any. An image that has not been annotated is left out."""
    files = files_in(folder, ".txt") if folder.is_dir() else []
    lists = {part_named(file.stem) or file.stem.lower(): file for file in files}
    if whole := lists.get("trainval") or lists.get("default"):
        lists.setdefault("train", whole)
    parts = dict(pairs.parts)
    if "train" in lists:
        by_id = {Path(image).stem: image for image in pairs.files}
        by_id |= {f"{Path(image).parent.name}/{Path(image).stem}": image for image in pairs.files}
        parts = {part: _read_list(lists[part], by_id) for part in PARTS if part in lists}
        if lists["train"].stem.lower() == "trainval":
            held_out = set(parts.get("val", ()))
            parts["train"] = [image for image in parts["train"] if image not in held_out]
    used = {image: pairs.files[image] for images in parts.values() for image in images}
    if bare := [image for image, file in used.items() if file is None]:
        log.warning(
            f"Not using {len(bare):,} images that have no annotation file of their name: {some(bare, 3)}"
        )
    kept = {part: list(filter(used.get, images)) for part, images in parts.items()}
    return replace(pairs, parts=kept, files=used)


def _read_list(file: Path, by_id: Mapping[str, str]) -> list[str]:
    ids = [line.replace("\\", "/") for line in read_lines(file)]
    images = {key: by_id.get(key) or by_id.get(Path(key).name) or by_id.get(Path(key).stem) for key in ids}
    if lost := [key for key, image in images.items() if image is None]:
        log.warning(f"{file} lists {len(lost):,} images that are not there: {some(lost, 3)}")
    return list(filter(None, images.values()))
