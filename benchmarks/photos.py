"""Photos a second through `aug=imagenet`, beside torchvision's ImageFolder and albumentations."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import baseline
import numpy as np
from measuring import (
    BRIEF,
    DEVICE,
    TINY,
    WORKER_COUNTS,
    data_dir,
    fastest,
    heading,
    images_per_second,
    mixed_photos,
    note,
    race,
    ratios,
    record,
    timed,
)
from PIL import Image
from synthetic import spread
from torchvision.datasets import ImageFolder

import visionrig
from visionrig.system.console import console_log
from visionrig.system.processes import usable_cores


def camera_size(photos: list[Path], folder: Path) -> list[Path]:
    """Enlarged to 12 megapixels, with grain so that the files are as heavy as a camera's."""
    folder.mkdir()
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    for photo in photos:
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / photo.name, quality=90)
    return sorted(folder.iterdir())


def under_dataloader(name: str, dataset: ImageFolder, batch_size: int) -> dict[str, Callable[[], float]]:
    return {
        f"{name}, {n} workers": partial(images_per_second, baseline.loader(dataset, n, batch_size))
        for n in WORKER_COUNTS
    }


def torchvision(root: Path, batch_size: int) -> dict[str, Callable[[], float]]:
    candidates = {}
    for name, api in baseline.APIS.items():
        steps = baseline.composed(api, [api.RandomResizedCrop(224), api.RandomHorizontalFlip()])
        candidates |= under_dataloader(f"ImageFolder, {name}", ImageFolder(root, steps), batch_size)
    return candidates


def albumentations(root: Path, batch_size: int) -> dict[str, Callable[[], float]]:
    """Its resize has no antialiasing, so it does less work than the others."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    steps = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.Normalize(), ToTensorV2()]
    pipeline, read = A.Compose(steps), partial(cv2.imread, flags=cv2.IMREAD_COLOR_RGB)
    dataset = ImageFolder(root, lambda image: pipeline(image=image)["image"], loader=read)
    return under_dataloader("albumentations, with OpenCV", dataset, batch_size)


def on_the_device(root: Path, batch_size: int) -> float:
    """Decoding alone, by nvJPEG. It would be worth using if it were much faster than the whole loader."""
    from torchvision.io import decode_jpeg, read_file

    files = [read_file(str(file)) for file in root.rglob("*.jpg")]
    batches = (files[start : start + batch_size] for start in range(0, len(files), batch_size))
    return len(files) / timed(lambda: [decode_jpeg(batch, device=DEVICE)[0] for batch in batches])


def compare(root: Path, batch_size: int, variants: list[str]) -> None:
    files = list(root.rglob("*.jpg"))
    heading(f"Photos, {root.name}, {np.mean([file.stat().st_size for file in files]) / 1e3:,.0f} kB each")
    common = ["dataset=folder", f"dataset.root={root}", "aug=imagenet", "split=none", "norm=imagenet"]
    common += ["split.copies=keep", f"trainer.device={DEVICE}", f"loader.batch_size={batch_size}"]
    libraries = [torchvision, albumentations] if find_spec("albumentations") and not BRIEF else [torchvision]
    peers = dict(fastest(each(root, batch_size)) for each in libraries)
    if DEVICE == "cuda":
        peers["nvJPEG, decoding only"] = partial(on_the_device, root, batch_size)
    with tempfile.TemporaryDirectory() as os.environ["VISIONRIG_CACHE"]:
        cache, ours = Path(os.environ["VISIONRIG_CACHE"]), {}
        for variant in variants:
            before = _bytes_in(cache)
            with console_log(muted=True):
                loaders = visionrig.loaders([*common, *variant.split()])
            ours[f"visionrig {variant}".strip()] = partial(images_per_second, loaders.train)
            if variant:
                note(variant, f"{(_bytes_in(cache) - before) / len(files) / 1e3:.0f} kB a photo")
        rates = race(ours | peers, rounds=9)
    for variant, name in zip(variants, ours, strict=True):
        against = ratios(rates[name], {peer: rates[peer] for peer in peers})
        note(name, against)
        work = f"{root.name} photos" + (f", `{variant}`" if variant else "")
        record("loading", work, "median of the rounds", f"{rates[name]:,.0f}/s", against)


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source", type=Path, nargs="?", help="any folder of JPEGs; default: $VISION_DATA/coco_tiny"
    )
    photos = sorted((parser.parse_args().source or Path(data_dir(), "coco_tiny")).rglob("*.jpg"))[:100]
    with tempfile.TemporaryDirectory() as scratch:
        variants = ["", "loader.cache=256", "loader.cache_format=jpeg"]
        count = 16 if TINY else 256 * usable_cores()  # enough batches to keep every worker busy
        compare(spread(photos, Path(scratch, "web-size"), count), 8 if TINY else 64, variants)
        if not BRIEF:
            compare(mixed_photos(Path(scratch, "mixed-size"), count, 5), 64, variants)
            large = camera_size(photos[:12], Path(scratch, "enlarged"))
            compare(spread(large, Path(scratch, "camera-size"), 48), 8, [""])


if __name__ == "__main__":
    main()
