"""Predictions as labels, in the formats that annotation tools import and that `data=` reads."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from visionrig.augment.placement import Size
from visionrig.data.readers.annotated.coco import NOTED_PATH
from visionrig.data.stores.archives import through_archives
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.outlines import bridged, polygons_of
from visionrig.data.targets.poses import Poses, usual_areas
from visionrig.inference.table import Stems
from visionrig.system.storage import write_text


class Labelled(NamedTuple):
    path: str
    size: Size
    objects: Boxes


def write_coco(out: Path, images: Sequence[Labelled], classes: Sequence[str]) -> None:
    """A `file_name` starts below the folder that holds all the images, as it does in a tool's upload."""
    paths = [os.path.abspath(image.path) for image in images]  # noqa: PTH100
    top = os.path.commonpath(list(map(os.path.dirname, paths)))
    entries = [
        {
            "id": number,
            "file_name": Path(path).relative_to(top).as_posix(),
            NOTED_PATH: Path(os.path.relpath(path, out.parent)).as_posix(),
            "height": image.size[0],
            "width": image.size[1],
        }
        for number, (path, image) in enumerate(zip(paths, images, strict=True), start=1)
    ]
    annotations: list[dict[str, Any]] = []
    for number, image in enumerate(images, start=1):
        for fields in _coco_objects(image.objects):
            annotations.append({"id": len(annotations) + 1, "image_id": number, "iscrowd": 0, **fields})
    points = {}
    if isinstance(first := images[0].objects, Poses):
        points = {"keypoints": first.skeleton.names, "skeleton": np.add(first.skeleton.limbs, 1).tolist()}
        points |= {"flip_idx": first.skeleton.opposites} if first.skeleton.opposites else {}
    categories = [
        {"id": n + 1, "name": name, "supercategory": "", **points} for n, name in enumerate(classes)
    ]
    content = {
        "info": {},
        "licenses": [],
        "categories": categories,
        "images": entries,
        "annotations": annotations,
    }
    write_text(out, json.dumps(content) + "\n")


def _coco_objects(objects: Boxes) -> list[dict[str, Any]]:
    boxes = objects.boxes.astype(float)
    sides = boxes[:, 2:] - boxes[:, :2]
    columns: dict[str, Any] = {
        "category_id": (objects.labels + 1).tolist(),
        "bbox": np.hstack([boxes[:, :2], sides]).round(2).tolist(),
        "area": sides.prod(1).round(2).tolist(),
        "segmentation": [[]] * len(boxes),
    }
    if objects.scores is not None:
        columns["score"] = objects.scores.astype(float).round(6).tolist()
    if isinstance(objects, Instances):
        pieces = (polygons_of(mask, objects.size) for mask in objects.masks)
        columns["segmentation"] = [[polygon.ravel().tolist() for polygon in own] for own in pieces]
        columns["area"] = objects.areas.tolist()
    if isinstance(objects, Poses):
        places = _points_or_zeros(objects).round(2).tolist()
        columns["keypoints"] = [
            [value for (x, y), flag in zip(points, flags, strict=True) for value in (x, y, flag)]
            for points, flags in zip(places, objects.flags.tolist(), strict=True)
        ]
        columns["num_keypoints"] = np.count_nonzero(objects.flags, axis=1).tolist()
        columns["area"] = usual_areas(boxes).round(2).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _points_or_zeros(poses: Poses) -> np.ndarray:
    """Both formats put an absent point at 0, 0."""
    return poses.points.astype(float) * (poses.flags > 0)[..., None]


def write_yolo(out: Path, images: Sequence[Labelled], classes: Sequence[str]) -> None:
    """The format finds a label by its image's place, so the folder gets a copy of each image."""
    stems = Stems()
    for folder in ("images", "labels"):
        (out / folder).mkdir(parents=True)
    for path, size, objects in images:
        stem = stems.unused(Path(path).stem)
        image = through_archives(Path(path).absolute())
        shutil.copyfile(image, out / "images" / f"{stem}{Path(path).suffix}")
        rows = _yolo_rows(objects, np.array(size[::-1]))
        lines = map(_format_yolo_line, objects.labels.tolist(), rows)
        (out / "labels" / f"{stem}.txt").write_text("".join(lines))
    description: dict[str, Any] = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    if isinstance(first := images[0].objects, Poses):
        description["kpt_shape"] = [len(first.skeleton.names), 3]
        description["kpt_names"] = {number: list(first.skeleton.names) for number in range(len(classes))}
        description |= {"flip_idx": list(first.skeleton.opposites)} if first.skeleton.opposites else {}
    write_text(out / "data.yaml", yaml.safe_dump(description, allow_unicode=True, sort_keys=False))


def _format_yolo_line(label: int, values: np.ndarray) -> str:
    return " ".join([str(label), *(f"{value:.6f}".rstrip("0").rstrip(".") for value in values)]) + "\n"


def _yolo_rows(objects: Boxes, sides: np.ndarray) -> Sequence[np.ndarray]:
    if isinstance(objects, Instances):
        return [(bridged(polygons_of(mask, objects.size)) / sides).ravel() for mask in objects.masks]
    starts, ends = objects.boxes[:, :2] / sides, objects.boxes[:, 2:] / sides
    columns = [(starts + ends) / 2, ends - starts]
    if isinstance(objects, Poses):
        table = np.dstack([_points_or_zeros(objects) / sides, objects.flags])
        columns.append(table.reshape(len(table), 3 * len(objects.skeleton.names)))
    return list(np.hstack(columns))


WRITERS = {"coco": write_coco, "yolo": write_yolo}
