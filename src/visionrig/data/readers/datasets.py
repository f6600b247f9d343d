"""Any map-style dataset of (image, label) pairs: one of torchvision's, or the user's own."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from visionrig.console import progress_bar
from visionrig.data.decode import with_channels
from visionrig.data.images import ArrayImages, Images, as_picture
from visionrig.data.imageset import PARTS, ImageSet, consecutive
from visionrig.data.labels import class_names, label_text
from visionrig.data.photos import SMALL_SIDE
from visionrig.errors import UserError, some

Arguments = dict[str, Any] | None


def dataset(
    source: Callable[..., Any],
    root: str,
    download: bool = True,
    train: Arguments = None,
    val: Arguments = None,
    test: Arguments = None,
) -> ImageSet:
    """Call `source` for each part, with that part's arguments: by default `train=` or `split=`."""
    accepted = inspect.signature(source).parameters
    shared = {key: value for key, value in {"root": root, "download": download}.items() if key in accepted}
    if train is None:
        key = next((key for key in ("train", "split") if key in accepted), None)
        usual: dict[Any, tuple[Arguments, Arguments]] = {
            "train": ({"train": True}, {"train": False}),
            "split": ({"split": "train"}, {"split": "test"}),
        }
        train, usual_test = usual.get(key, ({}, None))
        test = test or usual_test
    parts = {}
    for part, arguments in {"train": train, "val": val, "test": test}.items():
        if arguments is not None:
            try:
                parts[part] = source(**{**shared, **arguments})
            except (TypeError, ValueError, RuntimeError, OSError) as error:
                raise UserError(
                    f"dataset.source cannot make the {part} part from {arguments}: {error}\n"
                    f"Check dataset.root, or give this part's arguments as dataset.{part}='{{key: value}}'."
                ) from error
    return from_datasets(parts)


@dataclass(frozen=True)
class _DatasetImages:
    items: list[tuple[Any, int]]
    sizes: np.ndarray
    channels: int

    def open(self, row: int, shrink: float = 1) -> Image.Image:
        source, index = self.items[row]
        return as_picture(source[index][0])


def from_datasets(parts: Any) -> ImageSet:
    """Read a dataset, or a mapping of parts to datasets, once through. Small images stay in memory."""
    parts = dict(parts) if isinstance(parts, Mapping) else {"train": parts}
    if "train" not in parts or not set(parts) <= set(PARTS):
        raise UserError(f"A dataset's parts are train, and optionally val and test, not: {some(parts)}.")
    if not all(hasattr(each, "__getitem__") and hasattr(each, "__len__") for each in parts.values()):
        raise UserError(
            "dataset._target_ must build a dataset with __len__ and __getitem__, or a dict of them."
        )
    items = [(source, index) for source in parts.values() for index in range(len(source))]
    digest, facts, labels = hashlib.sha256(), [], []
    small: list[Image.Image] = []
    with progress_bar("Reading the dataset", len(items)) as advance:
        for source, index in items:
            image, label = _pair(source[index])
            facts.append((image.height, image.width, len(image.mode)))
            labels.append(label)
            digest.update(image.tobytes())
            if (
                len(small) == len(facts) - 1
                and facts[-1][:2] == facts[0][:2]
                and max(image.size) <= SMALL_SIDE
            ):
                small.append(image)
            advance(1)
    rows = consecutive({part: len(source) for part, source in parts.items()})
    classes = class_names({part: [labels[row] for row in each] for part, each in rows.items()}, "The dataset")
    number = {name: index for index, name in enumerate(classes)}
    own = getattr(parts["train"], "classes", None)
    if own is not None and all(name.isdigit() and int(name) < len(own) for name in classes):
        classes = [str(own[int(name)]) for name in classes]
    table = np.array(facts)
    images: Images = _DatasetImages(items, table[:, :2], int(table[:, 2].max()))
    if len(small) == len(items):
        images = ArrayImages(
            np.stack([np.atleast_3d(np.asarray(with_channels(i, images.channels))) for i in small])
        )
    return ImageSet(images, np.array([number[label] for label in labels]), classes, rows, digest.hexdigest())


def _pair(item: Any) -> tuple[Image.Image, str]:
    if not isinstance(item, tuple | list) or len(item) != 2 or np.asarray(item[1]).size != 1:
        raise UserError("The dataset must give pairs of an image and one label.")
    return as_picture(item[0]), label_text(np.asarray(item[1]).item())
