"""Synthetic stand-ins for the benchmarks' data, for measuring speed where the real files are missing."""

import pickle
import shutil
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tifffile
import timm
import torch
from PIL import Image


def cifar100(root: Path, count: int) -> Path:
    """Noise in CIFAR-100's layout, with `count` training images. Returns the folder to use as `data_dir`."""
    folder, rng = root / "cifar-100-python", np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        for name, size in (("train", count), ("test", count // 5)):
            labels = np.arange(size) % 100
            pixels = rng.integers(0, 256, (size, 3072), np.uint8)
            content = {
                "data": pixels,
                "fine_labels": labels.tolist(),
                "coarse_labels": (labels // 5).tolist(),
            }
            (folder / name).write_bytes(pickle.dumps(content, 4))
        names = {
            "fine_label_names": list(map(str, range(100))),
            "coarse_label_names": list(map(str, range(20))),
        }
        (folder / "meta").write_bytes(pickle.dumps(names, 4))
    return root


def photos(folder: Path, count: int = 16) -> Path:
    """JPEGs of 640 × 480 pixels, with enough grain to be about as heavy as photos from the web."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count):
        smooth = Image.fromarray(rng.integers(30, 225, (24, 32, 3), np.uint8)).resize((640, 480))
        pixels = np.asarray(smooth) + rng.integers(-20, 21, (480, 640, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
    return folder


def spread(photos: list[Path], folder: Path, count: int) -> Path:
    """`count` copies of the photos, in four class folders."""
    for number, photo in enumerate(islice(cycle(photos), count)):
        (folder / str(number % 4)).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / str(number % 4) / f"{number}.jpg")
    return folder


def weights(name: str, file: Path) -> Path:
    """Random weights for a timm model, in a file that timm takes in place of the pretrained ones."""
    torch.save(timm.create_model(name).state_dict(), file)
    return file


def annotated(root: Path, count: int) -> Path:
    """Photos in Pascal VOC's layout, each with one box and a mask of that box."""
    folder = root / "synthetic"
    for name in ("JPEGImages", "Annotations", "SegmentationClass", "SegmentationObject"):
        (folder / name).mkdir(parents=True)
    for number, photo in enumerate(islice(cycle(photos(root / "few", 4).iterdir()), count)):
        corners = {"xmin": 1 + number, "ymin": 100, "xmax": 100 + number, "ymax": 300}
        box = "".join(f"<{name}>{value}</{name}>" for name, value in corners.items())
        text = f"<annotation><object><name>thing</name><bndbox>{box}</bndbox></object></annotation>"
        (folder / f"Annotations/{number}.xml").write_text(text)
        (mask := Image.new("L", (640, 480))).paste(1, tuple(corners.values()))
        mask.save(folder / f"SegmentationClass/{number}.png")
        mask.save(folder / f"SegmentationObject/{number}.png")
        shutil.copy(photo, folder / f"JPEGImages/{number}.jpg")
    return folder


def bands(folder: Path, count: int) -> Path:
    """16-bit TIFFs of noise in five bands, in two class folders."""
    for number, values in enumerate(np.random.default_rng(0).integers(4000, size=(count, 5, 32, 32))):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number % 2}/{number}.tif", np.uint16(values), planarconfig="separate")
    return folder
