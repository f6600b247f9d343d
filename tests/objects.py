"""Synthetic objects with masks and keypoints, and what pycocotools makes of such."""

import json

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as runs
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from visionrig.data.targets.instances import Instances
from visionrig.data.targets.poses import Poses

CLASSES = ["left arrow", "right arrow"]
POINTS = ["tip", "left_corner", "right_corner"]
INKS = (230, 60, 40), (40, 90, 230)


def write_arrows(root, part, count, seed=0, size=(48, 64)):
    """COCO's layout. An arrow is a triangle whose class says where it points."""
    rng = np.random.default_rng(seed)
    (root / part).mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        picture = Image.fromarray(rng.integers(90, 130, (*size, 3), dtype=np.uint8))
        for half in range(2):
            label, reach = int(rng.integers(2)), rng.uniform(0.16, 0.22) * size[1]
            middle = np.array([(0.25 + half / 2) * size[1], rng.uniform(0.35, 0.65) * size[0]])
            corners = (middle + reach * (2 * label - 1) * np.array([[1, 0], [-1, -1], [-1, 1]])).round(1)
            ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), INKS[half])
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": label + 1,
                    "iscrowd": 0,
                    "bbox": [*corners.min(0), *np.ptp(corners, axis=0)],
                    "area": 2 * reach**2,
                    "segmentation": [corners.ravel().tolist()],
                    "keypoints": np.hstack([corners, np.full((3, 1), 2)]).ravel().tolist(),
                    "num_keypoints": 3,
                }
            )
        picture.save(root / part / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "height": size[0], "width": size[1]})
    points = {"keypoints": POINTS, "skeleton": [[1, 2], [1, 3]]}
    categories = [{"id": label + 1, "name": name, **points} for label, name in enumerate(CLASSES)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / part / "_annotations.coco.json").write_text(json.dumps(content))


def instances_of(masks, labels, **more):
    """From [K, H, W], by pycocotools' own packing."""
    packed = [runs.encode(np.asfortranarray(mask, np.uint8))["counts"] for mask in masks]
    found = Instances.around(packed, np.array(labels, np.int64), masks.shape[1:])
    return Instances(**vars(found) | more)


def pixels_of(instances):
    return np.array([runs.decode(mask) for mask in instances.run_lengths], bool).reshape(-1, *instances.size)


def as_coco(images, classes):
    annotations = []
    for number, image in enumerate(images):
        for index, (left, top, right, bottom) in enumerate(image.boxes.tolist()):
            entry = {
                "id": len(annotations) + 1,
                "image_id": number,
                "category_id": int(image.labels[index]),
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "iscrowd": int(image.ignored[index]),
                "score": None if image.scores is None else image.scores[index],
            }
            if isinstance(image, Instances):
                entry["segmentation"] = image.run_lengths[index]
            if isinstance(image, Poses):
                entry["keypoints"] = (
                    np.dstack([image.points.astype(float), image.flags])[index].ravel().tolist()
                )
                entry["num_keypoints"] = np.count_nonzero(image.flags[index])
                entry["area"] = entry["area"] if image.areas is None else image.areas[index]
            annotations.append(entry)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number, "height": 0, "width": 0} for number in range(len(images))],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def cocos_precisions(truth, guesses, kind, sigmas=None):
    """[overlaps, classes, sizes], of which the first size is "all". A class without objects has NaN."""
    judge = COCOeval(truth, guesses, kind)
    if sigmas is not None:
        judge.params.kpt_oks_sigmas = np.array(sigmas)
    judge.evaluate()
    judge.accumulate()
    table = judge.eval["precision"][..., -1].mean(1)
    return np.where(table < 0, np.nan, table)


def write_detr(folder, family, classes):
    """A tiny network of the DETR family with random weights, as the Hub would hold it."""
    import torch
    import transformers

    sizes = {
        "num_queries": 6,
        "d_model": 32,
        "decoder_layers": 2,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    stages = {
        "depths": [1] * 4,
        "hidden_sizes": [8, 16, 16, 16],
        "embedding_size": 8,
        "out_indices": [2, 3, 4],
    }
    if family == "detr":
        sizes |= {"backbone_config": transformers.ResNetConfig(**stages), "encoder_layers": 1}
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 60, "longest_edge": 99})
    else:
        widths = {"encoder_in_channels": [16] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        sizes |= {"backbone_config": transformers.RTDetrResNetConfig(**stages), "num_denoising": 4, **widths}
        processor = transformers.RTDetrImageProcessor(size={"height": 64, "width": 96})
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate(classes)), **sizes)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    with torch.no_grad():  # Some weights start at zero, which would make all answers alike.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
