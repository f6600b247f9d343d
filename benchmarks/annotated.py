"""Images with masks or boxes a second, beside torchvision's v2 transforms under a DataLoader."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import baseline
import numpy as np
import synthetic
import torch
from measuring import (
    BRIEF,
    DEVICE,
    TINY,
    WORKER_COUNTS,
    data_dir,
    fastest,
    heading,
    images_per_second,
    race,
    record,
)
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionrig.build.setup import resolve
from visionrig.config.request import compose
from visionrig.data.imageset import ImageSet
from visionrig.distributed.ranks import Ranks
from visionrig.system.console import console_log
from visionrig.system.processes import keep_freed_memory

BATCH_SIZE = 8


@dataclass(frozen=True)
class Annotated(Dataset):
    """It reads each image and mask from its file. Boxes have been parsed beforehand, as COCO's are."""

    data: ImageSet
    transform: Callable

    def __len__(self) -> int:
        return self.data.counts["train"]

    def __getitem__(self, index: int) -> tuple:
        row = self.data.rows("train")[index]
        image = Image.open(self.data.images.files.paths[row]).convert("RGB")
        if self.data.kind.name == "masks":
            return self.transform(
                image, tv_tensors.Mask(np.array(Image.open(self.data.targets.sources[row])))
            )
        target = self.data.targets[row]
        boxes = tv_tensors.BoundingBoxes(target.boxes, format="XYXY", canvas_size=image.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": torch.tensor(target.labels)})


def letterboxed(image: object, target: dict) -> tuple:
    height, width = v2.functional.get_size(image)
    inner = [round(side * 416 / max(height, width)) for side in (height, width)]
    top, left = ((416 - side) // 2 for side in inner)
    padding = [left, top, 416 - inner[1] - left, 416 - inner[0] - top]
    image, boxes = (
        v2.functional.pad(v2.functional.resize(each, inner), padding, 128)
        for each in (image, target["boxes"])
    )
    return image, target | {"boxes": boxes}


def with_lists_of_boxes(samples: list[tuple]) -> tuple:
    return default_collate([image for image, _ in samples]), [target for _, target in samples]


def torchvision(data: ImageSet) -> dict[str, Callable[[], float]]:
    has_masks = data.kind.name == "masks"
    steps = [v2.RandomCrop(160, pad_if_needed=True) if has_masks else letterboxed, v2.RandomHorizontalFlip()]
    candidates = {}
    for name, first in (("PIL", []), ("tensors", [v2.ToImage()])):
        dataset = Annotated(data, baseline.composed(v2, [*first, *steps]))
        for n in WORKER_COUNTS:
            options = {"num_workers": n, "persistent_workers": n > 0, "pin_memory": DEVICE == "cuda"}
            collate = default_collate if has_masks else with_lists_of_boxes
            loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=collate, **options)
            candidates[f"torchvision, v2 on {name}, {n} workers"] = partial(images_per_second, loader)
    return candidates


def compare(title: str, *overrides: str) -> None:
    heading(title)
    settings = [*overrides, "norm=imagenet", f"loader.batch_size={BATCH_SIZE}", f"trainer.device={DEVICE}"]
    settings += ["split.copies=keep"]  # The synthetic photos repeat.
    with console_log(muted=True):
        setup = resolve(compose(settings)[0])
    feed = setup.feed_for(Ranks(), torch.device(DEVICE))
    keep_freed_memory()

    def ours(epochs: int) -> float:
        """As in a run, a new loader makes one pass through all of the epochs."""
        loader = feed.training()
        return images_per_second((batch.images, None) for batch in loader.batches(0, epochs * len(loader)))

    peer = dict([fastest(torchvision(feed.data))])
    later, first, theirs = race(
        {
            "visionrig, 12 epochs": partial(ours, 2 if TINY else 12),
            "visionrig, its first epoch": partial(ours, 1),
            **peer,
        }
    ).values()
    against = f"{later / theirs:.1f}× torchvision; {first / theirs:.1f}× in the first epoch"
    record("loading", title, "median of the rounds", f"{later:,.0f}/s", against)


def main() -> None:
    flip = "+aug.train.flip._target_=torchvision.transforms.v2.RandomHorizontalFlip"
    with tempfile.TemporaryDirectory() as scratch:
        masks, boxes = Path(data_dir(), "camvid"), Path(data_dir(), "bccd")
        if BRIEF:
            masks = boxes = synthetic.annotated(Path(scratch), 12 if TINY else 256)
        reader = "voc" if BRIEF else "camvid"
        compare(
            f"Masks, {masks.name}",
            f"dataset={reader}",
            "task=segmentation",
            f"dataset.root={masks}",
            "image_size=160",
        )
        compare(f"Boxes, {boxes.name}", "dataset=voc", f"dataset.root={boxes}", flip)


if __name__ == "__main__":
    main()
