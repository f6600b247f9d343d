"""YOLO's text labels: a line for each object, with its class, and its box or polygon from 0 to 1."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.readers.archives import through_archives
from visionrig.data.readers.boxes import BoxFitter
from visionrig.data.readers.pairs import BadAnnotation, Pairing, annotation_lookup, checked
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.readers.tree import existing_folder, files_in, part_in, subfolders
from visionrig.data.readers.yolo_yaml import described, descriptions, listed_names, listed_parts, numbered
from visionrig.data.targets.boxes import BOXES, Boxes
from visionrig.data.targets.masks import IGNORED, MASKS, Mask
from visionrig.data.text import read_text
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_PAIRING = Pairing(("labels",), ("{}.txt",))

Shape = tuple[int, np.ndarray]  # an object's class number, and the [K, 2] corners of its box or polygon


def yolo(
    root: str,
    names: Names | dict[NonNegativeInt, str | int] | None = None,
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
    legacy: bool = False,
) -> ImageSet:
    """`root` is the set's folder or its YAML file. An image without a file of labels has no objects."""
    top, content, parts, files = _index(root, legacy)
    folders = sorted({each.parent for each in files.values() if each})
    known = numbered(names) if names else listed_names(content, [top, top / "labels", *folders])
    _warn_of_orphans(folders, files)
    fitter, as_masks = BoxFitter(legacy), target_kind == MASKS.name

    def read(image: str, size: Size) -> Any:
        shapes = _shapes(file, "kpt_shape" in content) if (file := files[image]) else []
        if known and (beyond := [label for label, _ in shapes if label not in known]):
            raise BadAnnotation(f"{file}: it has the label {beyond[0]}, beyond the {len(known)} classes")
        if as_masks and any(len(corners) == 2 for _, corners in shapes):
            raise BadAnnotation(f"{file}: it has a box, and a mask needs polygons")
        corners = np.array(
            [[*each.min(0), *each.max(0)] if len(each) > 2 else each.ravel() for _, each in shapes]
        )
        labels = np.array([label for label, _ in shapes], np.int64)
        boxes = fitter.fit(Boxes(corners.reshape(-1, 4) * np.tile(size[::-1], 2), labels), size, file)
        return boxes, size, shapes if as_masks else []

    data, found = checked(parts, top, read, skip_unreadable, value_range)
    labels = [label for each in found if each for label in each[0].labels.tolist()]
    if not labels:
        raise UserError(f"No image in {top} has an object. An image's labels lie in labels/NAME.txt.")
    known = known or numbered(range(max(labels) + 1))
    table = np.full(max(known) + 1, -1)
    table[list(known)] = range(len(known))
    data = fitter.finish(data, list(known.values()), [each and each[0].renumbered(table) for each in found])
    if not as_masks:
        return data
    if len(known) >= IGNORED:
        raise UserError(f"{root} has {len(known)} classes, and a mask can hold {IGNORED - 1}.")
    digest = digest_of(data.digest, *(corners for each in found if each for _, corners in each[2]))
    polygons = _Polygons([each and each[1:] for each in found], table)
    return replace(data, kind=MASKS, classes=["background", *data.classes], targets=polygons, digest=digest)


@dataclass(frozen=True)
class _Polygons:
    images: Sequence[Any]  # each one's size and shapes
    table: np.ndarray

    def __getitem__(self, row: int) -> Mask:
        """Smaller objects lie over larger ones."""
        size, shapes = self.images[row]
        mask = Image.new("L", size[::-1])
        for label, corners in sorted(shapes, key=lambda shape: -np.ptp(shape[1], axis=0).prod()):
            ImageDraw.Draw(mask).polygon((corners * size[::-1]).ravel().tolist(), int(self.table[label]) + 1)
        return Mask(np.array(mask))


def recognize(path: Path, wish: Wish) -> list[Reading]:
    kind = (MASKS if wish.kind == MASKS.name else BOXES).name
    if path.is_file():
        return (
            [Reading("yolo", path, kind)]
            if path.suffix.lower() in (".yaml", ".yml") and described(path)
            else []
        )
    if len(files := descriptions(path)) > 1:
        return [Reading("yolo", each, kind) for each in files]
    with suppress(UserError):
        if files and any(map(_lists_images, described(files[0]))) and not _PAIRING.sample(path):
            return [Reading("yolo", path, kind)] if any(_index(str(path), False)[3].values()) else []
    for file in _PAIRING.sample(path):
        with suppress(BadAnnotation, UserError):
            if _shapes(file, has_keypoints=True):
                return [Reading("yolo", path, kind)]
    return []


def _lists_images(key: str) -> bool:
    return part_in(key) == "train"


def _index(
    root: str, legacy: bool
) -> tuple[Path, dict[str, Any], dict[str, list[str]], dict[str, Path | None]]:
    """The top folder, what its YAML file says, each part's images, and each image's file of labels."""
    if (path := through_archives(root)).is_file():
        found = [path]
    else:
        top = existing_folder(path)
        while (
            not (found := descriptions(top))
            and len(inner := subfolders(top)) == 1
            and not inner[0].is_symlink()
        ):
            top = inner[0]
    if len(found) > 1 and not legacy:
        raise UserError(f"{some(found)} could each describe the set. Set dataset.root to one of them.")
    content = described(found[0]) if found else {}
    if legacy or not any(map(_lists_images, content)):
        top, parts, files = _PAIRING.files(str(found[0].parent if found else path), legacy)
        return top, content, parts, files
    parts, look_up = listed_parts(found[0], content), annotation_lookup(_PAIRING.patterns)
    images = (image for each in parts.values() for image in each)
    files = {image: look_up(_among_labels(Path(image))) or look_up(Path(image)) for image in images}
    return found[0].parent, content, parts, files


def _among_labels(image: Path) -> Path:
    """Ultralytics puts `labels` in place of the last folder that is called `images`."""
    before, found, after = image.as_posix().rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else image


def _warn_of_orphans(folders: Sequence[Path], files: Mapping[str, Path | None]) -> None:
    """An image that has no labels counts as empty, so labels under a wrong name would go unnoticed."""
    used = set(files.values())
    unused = [each for folder in folders for each in files_in(folder, ".txt") if each not in used]
    orphans = [each for each in unused if each.stem != "classes" and not each.name.startswith("README")]
    if orphans and (empty := [image for image, file in files.items() if file is None]):
        log.warning(
            f"{len(orphans):,} label files match no image: {some(orphans, 3)}. {len(empty):,} images "
            "have no label file, and count as having no objects. Name each label file after its image."
        )
    elif orphans:
        log.warning(
            f"Not using {len(orphans):,} label files that match no image of the set: {some(orphans, 3)}"
        )


def _shapes(file: Path, has_keypoints: bool) -> list[Shape]:
    shapes = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if words := line.split():
            try:
                label, *values = map(float, words[:5] if has_keypoints else words)
            except ValueError:
                label, values = math.nan, []
            if not (label.is_integer() and 0 <= label < 1e5) or len(values) < 4 or len(values) % 2:
                raise BadAnnotation(
                    f"{file}: line {number} is not a class number and x, y, width and height, or a polygon"
                )
            corners = np.reshape(values, (-1, 2))
            if len(corners) == 2:
                corners = np.stack([corners[0] - corners[1] / 2, corners[0] + corners[1] / 2])
            shapes.append((int(label), corners))
    return shapes
