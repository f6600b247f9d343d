"""Scoring boxes and masks beside pycocotools, on coco_tiny's objects and synthetic guesses about them."""

import contextlib
import io
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from measuring import data_dir, heading, note, race, timed
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from visionrig.data.readers import coco as read_coco
from visionrig.data.targets.instances import Instances
from visionrig.metrics.detection import Measure
from visionrig.metrics.overlaps import mask_overlaps

GUESSES = 100  # in each image, as a detector gives them


def guess(truth: Instances, classes: int, rng: np.random.Generator) -> Instances:
    """Shifted copies of the objects. A third have another class, and the nearer ones are surer."""
    masks = coco.decode(truth.run_lengths)
    chosen = rng.integers(len(truth.masks), size=GUESSES)
    errors = rng.exponential(0.3, GUESSES)
    shifts = rng.normal(size=(GUESSES, 2)) * (errors * np.sqrt(np.asarray(truth.areas)[chosen]))[:, None]
    moved = (
        np.roll(masks[..., number], shift.astype(int), (0, 1))
        for number, shift in zip(chosen, shifts, strict=True)
    )
    encoded = [coco.encode(np.asfortranarray(mask))["counts"].decode() for mask in moved]
    labels = np.where(rng.random(GUESSES) < 1 / 3, rng.integers(classes, size=GUESSES), truth.labels[chosen])
    found = Instances.around(encoded, labels, masks.shape[:2])
    return replace(found, scores=np.exp(-errors) * rng.random(GUESSES))


def as_coco(images: list[Instances], classes: int) -> COCO:
    notes = [
        {
            "image_id": number,
            "category_id": int(image.labels[place]),
            "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]],
            "segmentation": outline,
            "area": 1,
            "iscrowd": int(image.crowds is not None and image.crowds[place]),
            "score": 1 if image.scores is None else float(image.scores[place]),
        }
        for number, image in enumerate(images)
        for place, (box, outline) in enumerate(zip(image.boxes.tolist(), image.run_lengths, strict=True))
    ]
    index = COCO()
    index.dataset = {
        "images": [{"id": number, "height": 0, "width": 0} for number in range(len(images))],
        "categories": [{"id": number} for number in range(classes)],
        "annotations": [own | {"id": number} for number, own in enumerate(notes, 1)],
    }
    index.createIndex()
    return index


def compare(kind: str, truths: list[Instances], guesses: list[Instances], classes: int) -> None:
    heading(f"{kind}, {len(truths):,} images")
    measure = Measure(mask_overlaps) if kind == "segm" else Measure()
    scores = {}

    def ours() -> None:
        matches = list(map(measure.match, truths, guesses))
        scores["visionrig"] = np.nanmean(measure.precisions_by_class(matches, classes))

    def theirs(name: str, is_brief: bool) -> None:
        scoring = COCOeval(*indices, kind)
        if is_brief:
            scoring.params.areaRng, scoring.params.maxDets = scoring.params.areaRng[:1], [100]
        with contextlib.redirect_stdout(io.StringIO()):
            scoring.evaluate()
            scoring.accumulate()
        precisions = scoring.eval["precision"][..., 0, -1]
        scores[name] = precisions[precisions >= 0].mean()

    with contextlib.redirect_stdout(io.StringIO()):
        indices = as_coco(truths, classes), as_coco(guesses, classes)
    peers = {"pycocotools": False, "pycocotools, without its three sizes": True}
    works = {"visionrig": ours} | {name: partial(theirs, name, is_brief) for name, is_brief in peers.items()}
    race({name: lambda work=work: len(truths) / timed(work) for name, work in works.items()}, rounds=3)
    note("mAP", ", ".join(f"{score:.12f}" for score in scores.values()))


def main() -> None:
    data = read_coco(str(Path(data_dir(), "coco_tiny")), target_kind="instances")
    truths = [truth for truth in data.targets if len(truth.masks)]
    rng = np.random.default_rng(0)
    guesses = [guess(truth, len(data.classes), rng) for truth in truths]
    for kind in ("bbox", "segm"):
        for times in (1, 10):
            compare(kind, truths * times, guesses * times, len(data.classes))


if __name__ == "__main__":
    main()
