"""Recognising sets with masks, boxes or points. Each function says how this very path can be read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from visionrig.data.discovery.candidates import (
    Candidate,
    Constraints,
    choices_of_files,
    name_files,
    with_named_file,
)
from visionrig.data.files import has_files, read_lines
from visionrig.data.readers.annotated import coco, masks, points, voc, yolo
from visionrig.data.readers.annotated.mask_files import read_mask, survey_mask
from visionrig.data.readers.annotated.yolo_lines import read_shapes
from visionrig.data.targets.boxes import BOXES
from visionrig.data.targets.instances import INSTANCES
from visionrig.data.targets.masks import MASKS
from visionrig.data.targets.points import POINTS
from visionrig.data.targets.poses import KEYPOINTS
from visionrig.errors import UserError

_SAMPLE = 50  # files
_MANY_OBJECTS = 5  # With this many values in one image, classes would hardly be numbered without a gap.


def recognize_coco(path: Path, given: Constraints) -> list[Candidate]:
    root = path
    if path.is_file():
        if path.suffix.lower() != ".json" or not coco.is_coco(path):
            return []
        is_inner = coco.may_hold_annotations(path.parent) or not has_files(path.parent)
        root = path.parent.parent if is_inner else path.parent
        root = path.parent if coco.notes_paths(path) else root
    wants_keypoints = given.kind == KEYPOINTS.name or "keypoints" in path.name
    files = with_named_file(coco.files_by_part(root, wants_keypoints), path)
    if "train" not in files or not (has_files(root) or coco.notes_paths(files["train"][0])):
        return []

    def propose(own: Mapping[str, Path]) -> Candidate:
        if given.kind == MASKS.name or given.dataset == "coco_masks":
            return Candidate("coco_masks", root, MASKS.name, name_files(own, root))
        boxes = Candidate("coco", root, BOXES.name, name_files(own, root))
        return _with_richest_kind(boxes, given, partial(_coco_has, own, given))

    return list(map(propose, choices_of_files(files)))


def _coco_has(files: Mapping[str, Path], given: Constraints, kind: str) -> bool:
    if kind == KEYPOINTS.name and given.kind is None:
        return all(coco.is_about_keypoints(files[part]) for part in files.keys() - {"test"})
    return coco.has_shapes(files["train"], kind)


def _with_richest_kind(boxes: Candidate, given: Constraints, has: Callable[[str], bool]) -> Candidate:
    """Keypoints if the objects have them, and else boxes. Instances must be asked for."""
    if given.kind in (INSTANCES.name, KEYPOINTS.name):
        return replace(boxes, kind=given.kind) if has(given.kind) else boxes
    if given.kind is None and has(KEYPOINTS.name):
        return replace(boxes, kind=KEYPOINTS.name)
    return replace(boxes, has_outlines=given.kind is None and has(INSTANCES.name))


def recognize_yolo(path: Path, given: Constraints) -> list[Candidate]:
    return [_propose_yolo(root, given) for root in _find_yolo_roots(path)]


def _propose_yolo(root: Path, given: Constraints) -> Candidate:
    if given.kind == MASKS.name:
        return Candidate("yolo", root, MASKS.name)
    richest = given.kind
    with suppress(UserError):  # The reader says what is wrong.
        pairs, description = yolo.find_pairs(str(root))
        files = pairs.distinct_files
        shapes = (shape for file in files[:: 1 + len(files) // _SAMPLE] for shape in read_shapes(file, False))
        if yolo.has_keypoints(given.settings.get("keypoints", "auto"), description, pairs):
            richest = KEYPOINTS.name
        else:
            richest = INSTANCES.name if any(len(corners) > 2 for _, corners in shapes) else BOXES.name
    return _with_richest_kind(Candidate("yolo", root, BOXES.name), given, lambda kind: kind == richest)


def _find_yolo_roots(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() in (".yaml", ".yml") and yolo.read_description(path) else []
    descriptions = yolo.find_descriptions(path)
    if len(descriptions) > 1:
        return descriptions
    sample = yolo.YOLO_PAIRING.sample(path)
    with suppress(UserError):
        if descriptions and not sample and yolo.lists_images(yolo.read_description(descriptions[0])):
            pairs, _ = yolo.find_pairs(str(path))
            return [path] if any(pairs.files.values()) else []
    for file in sample:
        with suppress(UserError):
            if read_shapes(file, has_keypoints=True):
                return [path]
    return []


def recognize_voc(path: Path, given: Constraints) -> list[Candidate]:
    """Boxes if it has them, unless the command asks for masks."""
    has_masks = (path / "ImageSets").is_dir() and bool(voc.VOC_MASKS.sample(path))
    has_objects = has_masks and bool(voc.VOC_OBJECTS.sample(path))
    if has_objects and given.kind == INSTANCES.name:
        return [Candidate("voc", path, INSTANCES.name, replaces="instance_masks")]
    replaces = "masks" if has_masks else ""
    for file in () if has_masks and given.kind == MASKS.name else voc.VOC_BOXES.sample(path):
        with suppress(UserError):
            if len(voc.read_objects(file)[0].boxes):
                return [Candidate("voc", path, BOXES.name, replaces=replaces, has_outlines=has_objects)]
    return [Candidate("voc", path, MASKS.name, replaces="masks")] if has_masks else []


def recognize_masks(path: Path, given: Constraints) -> list[Candidate]:
    sample = masks.MASK_PAIRING.sample(path)
    # The same photo may lie there in two formats.
    if not sample or (sample[0].with_suffix(".jpg").exists() and not all(map(masks.is_drawn, sample[:5]))):
        return []
    surveys = [survey for survey in map(survey_mask, sample[:5]) if not survey.fault]
    if (names := path / "class_names.txt").is_file() and not {"names", "colors"} & set(given.settings):
        return [Candidate("masks", path, MASKS.name, {"names": read_lines(names)})]  # LabelMe writes it.
    table = None if "names" in given.settings else masks.find_colour_table(path, sample[0], surveys)
    return [Candidate("masks", path, MASKS.name, {"colors": table} if table else {})]


def recognize_instances(path: Path, given: Constraints) -> list[Candidate]:
    """Ids run from 1 without a gap, and each is one blob. A few classes may look the same."""
    from scipy.ndimage import label

    sample = masks.INSTANCE_PAIRING.sample(path)
    if not sample:
        return []
    kind = given.kind if given.kind in (MASKS.name, POINTS.name, INSTANCES.name) else BOXES.name
    candidate = Candidate("instance_masks", path, str(kind), has_outlines=True)
    if given.dataset == "instance_masks" or given.kind in (BOXES.name, POINTS.name, INSTANCES.name):
        return [candidate]
    if sample[0].parent.name.lower() in masks.INSTANCE_FOLDERS and not masks.MASK_PAIRING.sample(path):
        return [candidate]
    surveys = {file: survey_mask(file) for file in sample}
    used = [set(survey.values) - {0} for survey in surveys.values() if not (survey.fault or survey.is_jpeg)]
    counts = set(map(len, used))
    if len(counts) < 2 or max(counts) < 2 or any(ids != set(range(1, len(ids) + 1)) for ids in used):
        return []
    stored = [read_mask(file).values for file in sample[:5] if not surveys[file].fault]
    blobs = [label(ids == number)[1] for ids in stored for number in range(1, min(ids.max(), 20) + 1)]
    if not blobs or np.mean(np.equal(blobs, 1)) < 0.6:
        return []
    return [replace(candidate, replaces="masks" if max(counts) >= _MANY_OBJECTS else "")]


def recognize_points(path: Path, given: Constraints) -> list[Candidate]:
    for file in points.POINT_PAIRING.sample(path):
        with suppress(UserError):
            points.read_points(file)
            return [Candidate("points", path, POINTS.name)]
    return []


RECOGNIZERS = (
    recognize_coco,
    recognize_yolo,
    recognize_voc,
    recognize_masks,
    recognize_instances,
    recognize_points,
)
