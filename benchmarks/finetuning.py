"""Time and test accuracy with a pretrained ResNet-18, on Office's amazon photos and on imagenette."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import finetuning_peers as peers
import synthetic
from measuring import BRIEF, TINY, data_dir, heading, own_process, race_to_accuracy, run

from visionrig.build.setup import resolve
from visionrig.config.request import compose
from visionrig.system.console import console_log

# By set: its folder, and its settings. Imagenette's `val` folder becomes the test part.
SETS = {
    "amazon": ("office_caltech/amazon", ["image_size=224", "split.test_size=0.2"]),
    "imagenette": ("imagenette", ["image_size=160", "split=holdout"]),
}
# The fewest epochs that came within a point of the best that a peer reached on the validation images.
# `fine_tune` needs two, because its first trains only the head.
PEER_EPOCHS = {"amazon": {"fastai": 2, "lightning": 2}, "imagenette": {"fastai": 2, "lightning": 1}}
# It learns what the probe does, and is here for its time, which does not depend on the seed.
FROZEN = "linear_probe task=classification model.freeze=true"


def ours(settings: list[str], seed: int) -> tuple[float, float]:
    """Each run has an empty cache, so that none is given another's features."""
    with tempfile.TemporaryDirectory() as os.environ["VISIONRIG_CACHE"]:
        result = run(*settings, f"seed={seed}")
    del os.environ["VISIONRIG_CACHE"]
    return result["seconds"]["train"], result["metrics"]["test/top1"]


def job_of(settings: list[str], epochs: int, seed: int, scored: str = "test") -> peers.Job:
    """The same files in the same parts as visionrig's runs have."""
    with console_log(muted=True):
        setup = resolve(compose(["experiment=finetune", *settings])[0])
    data = setup.feed.data
    parts = (
        [(data.images.files.paths[row], int(data.labels[row])) for row in data.rows(part)]
        for part in ("train", "val", scored)
    )
    return peers.Job(*parts, setup.config.image_size, epochs, seed)


def peer(name: str, epochs: int, settings: list[str], seed: int) -> tuple[float, float]:
    with own_process() as pool:
        return pool.submit(getattr(peers, name), job_of(settings, epochs, seed)).result()


def rivals_in(
    part: str, settings: list[str], peer_epochs: dict[str, int] | None = None
) -> dict[str, Callable]:
    def recipes(*commands: str) -> dict[str, Callable]:
        return {each: partial(ours, [*settings, *f"experiment={each}".split()]) for each in commands}

    if part == "probe":
        return recipes("linear_probe", FROZEN)
    if part == "progressive":
        return recipes("finetune trainer=progressive trainer.epochs=3", "finetune trainer.epochs=3")
    if not peer_epochs:
        return recipes("finetune_fast", "finetune")
    return recipes("finetune_fast") | {
        name: partial(peer, name, epochs, settings) for name, epochs in peer_epochs.items()
    }


def main() -> None:
    parts = {
        "probe": ["amazon"],
        "fast": ["amazon", "imagenette"],
        "progressive": ["amazon"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all")
    chosen = parser.parse_args().part
    for part in [chosen] if chosen else parts:
        for name in parts[part]:
            heading(f"{name}, {part}")
            folder, settings = SETS[name]
            root = f"dataset.root={Path(data_dir(), folder)}"
            race_to_accuracy(
                rivals_in(part, [root, *settings], PEER_EPOCHS[name]), once=[FROZEN], section="finetuning"
            )


def briefly() -> None:
    """The times alone, which depend neither on the weights nor on what the photos show."""
    name = "test_resnet.r160_in1k" if TINY else peers.MODEL
    with tempfile.TemporaryDirectory() as scratch:
        photos = synthetic.spread(
            sorted(synthetic.photos(Path(scratch, "few")).iterdir()),
            Path(scratch, "photos"),
            24 if TINY else 1024,
        )
        weights = synthetic.weights(name, Path(scratch, "weights.pt"))
        settings = [
            f"dataset.root={photos}",
            "split.test_size=0.2",
            "split.copies=keep",
            f"model.name={name}",
        ]
        settings += [f"+model.options.pretrained_cfg_overlay.file={weights}"]
        settings += ["image_size=32", "trainer.max_steps=1"] if TINY else []
        for part in ["probe"] if TINY else ["probe", "fast", "progressive"]:
            heading(f"Fine-tuning, {part}, on synthetic photos and weights")
            race_to_accuracy(rivals_in(part, settings))


if __name__ == "__main__":
    briefly() if BRIEF else main()
