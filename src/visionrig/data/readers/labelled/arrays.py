"""numpy arrays as Keras gives them: `x_train`, `y_train`, `x_test`, … in one .npz, or as .npy files."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from visionrig.data.files import existing_folder, parsing, part_named
from visionrig.data.imageset import PARTS, ImageSet, digest_of, from_arrays
from visionrig.data.stores.archives import through_archives
from visionrig.data.stores.cache import cached_set, cached_value
from visionrig.data.stores.images import ArrayImages
from visionrig.data.stores.rasters import RasterImages, fits_bytes, is_given, range_in_digest
from visionrig.data.targets.labels import class_names, class_numbers, label_text
from visionrig.errors import UserError, some
from visionrig.ranges import Names, ValueRange

Layout = Literal["auto", "channels_first", "channels_last"]

_KINDS = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets"), "labels"),
}


def arrays(
    root: str, layout: Layout = "auto", classes: Names | None = None, value_range: ValueRange | None = None
) -> ImageSet:
    path = through_archives(root)
    if path.suffix == ".npy":
        path = path.parent
    files = [path] if path.is_file() else sorted(existing_folder(path).glob("[!.]*.np[yz]"))
    settings = layout, classes, value_range and value_range != "auto", value_range is None
    data = cached_set(settings, files, partial(_read, path, files, layout, classes, value_range))
    assert isinstance(data.images, ArrayImages)
    array = data.images.array
    if array.dtype == np.uint8 and array.shape[3] in (1, 3) and value_range in (None, "auto"):
        return data
    images = RasterImages(array.__getitem__, data.images.sizes, array.shape[3])
    digest = digest_of(data.digest, range_in_digest(value_range))
    if is_given(value_range) and array.shape[3] in (1, 3):
        digest = cached_value(("digest in range", digest), partial(_digest_in_range, array, *value_range))  # type: ignore[misc]
    return replace(data, images=images, digest=digest)


def _digest_in_range(array: np.ndarray, black: float, white: float) -> str:
    """Stored runs know such a set by its images as bytes."""
    digest = hashlib.sha256(str(array.shape).encode())
    for image in array:
        scaled = (image.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
        digest.update(np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8).tobytes())
    return digest.hexdigest()


def _read(
    source: Path, files: list[Path], layout: Layout, wanted: Names | None, value_range: ValueRange | None
) -> ImageSet:
    loaders = find_arrays(files)
    images, labels = {}, {}
    for part in PARTS:
        if part == "train" or (part, "images") in loaders or (part, "labels") in loaders:
            for kind, letter in (("images", "x"), ("labels", "y")):
                if (part, kind) not in loaders:
                    raise UserError(f"{source} has no array of {part} {kind}. Name it {letter}_{part}.")
            images[part] = _channels_last(loaders[part, "images"](), layout, f"{source}: the {part} images")
            labels[part] = _label_texts(loaders[part, "labels"](), f"{source}: the {part} labels")
    # A class that is about to be left out may be missing from the training part.
    unwanted = set() if wanted is None else set().union(*labels.values()) - set(map(str, wanted))
    classes = class_names({part: [*texts, *unwanted] for part, texts in labels.items()}, source)
    pixels = _as_bytes_if_they_fit(images, source, value_range)
    return from_arrays(
        {part: (pixels[part], class_numbers(labels[part], classes)) for part in images}, classes, source
    )


def find_arrays(files: list[Path]) -> dict[tuple[str, str], Callable[[], np.ndarray]]:
    """A loader for each (part, kind) that a file's name and an array's name spell out together."""
    loaders: dict[tuple[str, str], Callable[[], np.ndarray]] = {}
    seen = []
    for file in files:
        with parsing(file, "a numpy file"):
            content = np.load(file, mmap_mode="r")
        for key in [None] if isinstance(content, np.ndarray) else content.files:
            seen.append(key or file.name)
            own, outer = (re.split(r"[\W_]+", name.lower()) for name in (key or file.stem, file.stem))
            kind = next((_KINDS[word] for word in reversed(own) if word in _KINDS), None)
            part = next(filter(None, map(part_named, own + outer)), "train")
            if (part, kind) in loaders:
                raise UserError(
                    f"{file.parent} has two arrays of {part} {kind}. Point dataset.root at one file."
                )
            if kind:
                loaders[part, kind] = partial(_load, file, content, key)
    if seen and not loaders:
        raise UserError(f"Cannot tell images from labels among {some(seen)}. Name them x_train and y_train.")
    return loaders


def _load(file: Path, content: np.ndarray, key: str | None) -> np.ndarray:
    with parsing(file, "a numpy file of numbers or strings"):
        return content if key is None else content[key]


def _channels_last(images: np.ndarray, layout: Layout, what: str) -> np.ndarray:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4 or not images.size:
        raise UserError(f"{what} are {images.shape}, not [N, H, W], [N, H, W, C] or [N, C, H, W].")
    is_first = layout == "channels_first"
    if layout == "auto":
        first, last = images.shape[1], images.shape[3]
        usual = [count in (1, 3) for count in (first, last)]
        if all(usual) or first == last:
            raise UserError(f"{what} are {images.shape}. Set dataset.layout=channels_first or channels_last.")
        is_first = usual[0] if any(usual) else first < last
    return images.transpose(0, 2, 3, 1) if is_first else images


def _as_bytes_if_they_fit(
    parts: dict[str, np.ndarray], source: Path, value_range: ValueRange | None
) -> dict[str, np.ndarray]:
    """Pictures are often stored as floats from 0 to 1, or as any numbers from 0 to 255."""
    sample = parts["train"]
    if any(images.dtype.kind not in "buif" or images.dtype != sample.dtype for images in parts.values()):
        kinds = some(f"{part} {images.dtype}" for part, images in parts.items())
        raise UserError(f"{source}: the images must be numbers of one type, but they are {kinds}.")
    if value_range not in (None, "auto") or sample.dtype == np.uint8 or not all(map(np.size, parts.values())):
        return parts
    low = np.min([images.min() for images in parts.values()])
    high = np.max([images.max() for images in parts.values()])
    white = 1 if sample.dtype.kind in "bf" and high <= 1 else 255
    if value_range is None and sample.dtype == np.uint16 and high > 255:
        white = 65535
    fits = 0 <= low <= high <= white and sample.shape[3] in (1, 3)
    if not fits and value_range is None:
        raise UserError(
            f"{source}: its values, {low} to {high}, or its bands fit no bytes. Set dataset.value_range=auto."
        )
    if value_range and not (fits and fits_bytes(sample[:: 1 + len(sample) // 256], white)):
        return parts
    scale = np.float32(255 / white)
    return {part: np.rint(images * scale).astype(np.uint8) for part, images in parts.items()}


def _label_texts(labels: np.ndarray, what: str) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or (labels.dtype.kind == "f" and not (labels % 1 == 0).all()):
        raise UserError(f"{what} must be one whole number, name or one-hot row for each image.")
    return [label_text(label.decode() if isinstance(label, bytes) else label) for label in labels.tolist()]
