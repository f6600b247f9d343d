"""Tiles on synthetic images: the memory and the time for very large ones, and the score for tiny objects."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import DEVICE, heading, note, own_process, record
from PIL import Image, ImageDraw


def backdrop(rng: np.random.Generator, size: tuple[int, int], grain: int) -> Image.Image:
    coarse = rng.integers(60, 160, (size[1] // grain, size[0] // grain, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def write_discs(root: Path, side: int) -> None:
    """Two images with masks."""
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    for number in range(2):
        rng = np.random.default_rng(number)
        image, mask = backdrop(rng, (side, side), 40), Image.new("L", (side, side))
        for x, y in rng.integers(300, side - 300, ((side // 1000) ** 2, 2)).tolist():
            for picture, ink in ((image, "yellow"), (mask, 1)):
                ImageDraw.Draw(picture).circle((x, y), 120, ink)
        image.save(root / f"images/{number}.jpg")
        mask.save(root / f"masks/{number}.png")


def write_specks(root: Path) -> None:
    """50 images of 1920 × 1080, each with ten squares of 12 px."""
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(50):
        rng = np.random.default_rng(number)
        image, lines = backdrop(rng, (1920, 1080), 10), []
        for x, y in rng.integers(20, (1900, 1060), (10, 2)).tolist():
            ImageDraw.Draw(image).rectangle((x - 6, y - 6, x + 5, y + 5), "yellow")
            lines.append(f"0 {x / 1920} {y / 1080} {12 / 1920} {12 / 1080}")
        image.save(root / f"images/{number}.jpg")
        (root / f"labels/{number}.txt").write_text("\n".join(lines))


def command(scratch: Path, *words: str) -> str:
    """Its time and its peak memory. It starts with an empty cache."""
    began = time.perf_counter()
    environment = os.environ | {"VISIONRIG_CACHE": str(scratch / "cache")}
    process = subprocess.Popen(
        [sys.executable, "-m", "visionrig", *words], cwd=scratch, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return f"{time.perf_counter() - began:.0f} s, {gigabytes:.1f} GB"


def train(scratch: Path, metric: str, *overrides: str) -> str:
    cost = command(scratch, "train", "data=set", f"trainer.device={DEVICE}", "name=run", *overrides)
    score = json.loads((scratch / "outputs/run/result.json").read_text())["metrics"][metric]
    return f"{cost}; {metric} {score:.1%}"


def memory(scratch: Path) -> None:
    heading("One image to learn from, for one epoch, and one to score")
    for side in (6000, 12000):
        # A child's peak starts from its parent's, so the images are made by another process.
        with own_process() as pool:
            pool.submit(write_discs, scratch / f"{side}/set", side).result()
        trained = train(scratch / str(side), "val/miou", "split.size=1", "trainer.epochs=1")
        note(f"train, {side} px", trained)
        predicted = command(scratch / str(side), "predict", "outputs/run", "set/images/0.jpg")
        note(f"predict, {side} px", predicted)
        costs = f"an epoch: {trained.partition(';')[0]}; `predict`: {predicted}"
        record("large", f"the mask of a {side:,} px square", "once", costs)


def tiny(scratch: Path) -> None:
    heading("Objects of 12 px in 1920 × 1080")
    write_specks(scratch / "set")
    note("data=PATH", train(scratch, "test/ap50", "split.test_size=0.2"))


def main() -> None:
    parts = {"memory": memory, "tiny": tiny}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"by default, all: {', '.join(parts)}")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
