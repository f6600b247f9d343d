"""The scores and the time of `data=PATH`, beside version 0.2's default and the usual tools."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import finetuning_peers
import segmentation_peer
from finetuning import job_of
from measuring import DEVICE, PRECISION, data_dir, heading, note, own_process, record, timed

from visionrig.build.setup import resolve
from visionrig.config.request import compose
from visionrig.system.console import console_log

CHECKOUT = Path(__file__).parent.parent
RELEASE = "51daf09"  # version 0.2
OURS = "data=PATH"


@dataclass(frozen=True)
class Case:
    folder: str
    metrics: tuple[str, ...]
    rivals: tuple[str, ...]
    split: tuple[str, ...] = ()  # for a set that has no test part, or a class that is not to be scored
    task: tuple[str, ...] = ()  # if `data=` would choose another
    fastai_size: int = 192
    fastai_epochs: int = 5  # fine_tune(4)

    @property
    def root(self) -> Path:
        return Path(data_dir(), self.folder)


_PHOTOS = ("top1",), ("finetune_fast", "fastai")
CASES = {
    "rsscn7": Case("rsscn7", ("top1",), ("0.2", "fastai")),
    "busi": Case("busi", ("top1",), ("0.2", "with copies", "fastai")),
    "imagenette": Case("imagenette", *_PHOTOS, ("split=holdout",), fastai_size=160, fastai_epochs=2),
    "amazon": Case(
        "office_caltech/amazon", *_PHOTOS, ("split.test_size=0.2",), fastai_size=224, fastai_epochs=2
    ),
    "camvid": Case("camvid", ("miou",), ("0.2", "smp"), ("dataset.ignore_index=11",)),
    "kvasir": Case("kvasir", ("object_iou",), ("0.2", "smp")),
    "bccd": Case("bccd", ("map", "ap50"), ("0.2",)),
    "aquarium": Case("aquarium", ("map", "ap50"), ("0.2",)),
    "carparts": Case("carparts", ("mask_map", "map"), ("0.2",), task=("task=instances",)),
    "bees": Case("bees", ("pck", "keypoint_map", "map"), ("0.2",)),
}


def command(checkout: Path, case: Case, seed: int, *overrides: str) -> dict[str, float]:
    """A whole command with an empty cache. `training` is the run's own clock, which covers the features."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        words = [f"data={case.root}", *case.split, *overrides, f"seed={seed}", f"trainer.device={DEVICE}"]
        words.append(f"trainer.precision={PRECISION}")
        start = partial(
            subprocess.run,
            [sys.executable, checkout / "train.py", *words, f"hydra.run.dir={run}"],
            env=os.environ | {"VISIONRIG_CACHE": f"{scratch}/cache", "PYTHONPATH": str(checkout / "src")},
            capture_output=True,
            check=True,
        )
        whole = timed(start)
        result = json.loads((run / "result.json").read_text())
        known = [name for name in case.metrics if name == "object_iou" or f"test/{name}" in result["metrics"]]
        scores = {name: 100 * read_score(run, result, name) for name in known}  # 0.2 learns only boxes.
    return scores | {"training s": result["seconds"]["train"], "command s": whole}


def read_score(run: Path, result: dict, name: str) -> float:
    if name != "object_iou":
        return result["metrics"][f"test/{name}"]
    header, *_, last = (line.split(",") for line in (run / "classes.csv").read_text().splitlines())
    return float(last[header.index("iou")])


def fastai(case: Case, seed: int) -> dict[str, float]:
    settings = [f"dataset.root={case.root}", f"image_size={case.fastai_size}", *case.split]
    job = job_of(settings, case.fastai_epochs, seed)
    with own_process() as pool:
        seconds, accuracy = pool.submit(finetuning_peers.fastai, job).result()
    return {"top1": 100 * accuracy, "training s": seconds}


def smp(case: Case, seed: int, seconds: float) -> dict[str, float]:
    with console_log(muted=True):
        data = resolve(compose(["dataset=masks", f"dataset.root={case.root}", *case.split])[0]).feed.data
    with own_process() as pool:
        spent, ious = pool.submit(segmentation_peer.unet, data, seconds, seed).result()
    scores = {"miou": ious.nanmean(), "object_iou": ious[-1]}
    return {name: 100 * float(scores[name]) for name in case.metrics} | {"training s": spent}


def compare(title: str, release: Path) -> None:
    case = CASES[title]
    results: dict[str, list[dict[str, float]]] = defaultdict(list)
    rivals: dict[str, Callable[[int], dict[str, float]]] = {
        OURS: lambda seed: command(CHECKOUT, case, seed, *case.task),
        "0.2": partial(command, release, case),
        "with copies": lambda seed: command(CHECKOUT, case, seed, "split.copies=keep"),
        "finetune_fast": lambda seed: command(
            CHECKOUT, case, seed, "experiment=finetune_fast", f"image_size={case.fastai_size}"
        ),
        "fastai": partial(fastai, case),
        "smp": lambda seed: smp(case, seed, seconds=results[OURS][-1]["command s"]),
    }
    for seed in range(3 if "top1" in case.metrics else 1):
        for name in (OURS, *case.rivals):
            results[name].append(found := rivals[name](seed))
            print(
                f"    seed {seed}, {name}:",
                *(f"{key} {value:.1f};" for key, value in found.items()),
                flush=True,
            )
    for name, runs in results.items():
        figures = {key: [run[key] for run in runs] for key in runs[0]}
        note(name, "; ".join(f"{key} {_spread(values)}" for key, values in figures.items()), **figures)
    method = "mean of 3 seeds" if "top1" in case.metrics else "one seed"
    ours = summarize(results.pop(OURS), case.metrics)
    against = "; ".join(f"{name}: {summarize(runs, case.metrics)}" for name, runs in results.items())
    record("first", f"{title}: {', '.join(case.metrics)}", method, ours, against, PRECISION)


def summarize(runs: list[dict[str, float]], metrics: tuple[str, ...]) -> str:
    means = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
    scores = ", ".join(f"{means[name]:.1f}" if name in means else "–" for name in metrics)
    whole = f" ({means['command s']:.0f})" if "command s" in means else ""
    return f"{scores} in {means['training s']:.0f} s{whole}"


def _spread(values: list[float]) -> str:
    limits = f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{limits}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(CASES), help=f"by default, all: {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True, check=True)
        subprocess.run(["tar", "-xC", release], input=archive.stdout, check=True)
        for name in parser.parse_args().sets:
            heading(f"The first run on {name}")
            compare(name, Path(release))


if __name__ == "__main__":
    main()
