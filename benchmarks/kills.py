"""Kill commands with SIGKILL at random moments, repeat them, and compare them with ones left in peace."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import synthetic

SMALL = "model.widths=[8,16] dataset.max_images=2000 loader.batch_size=32 trainer.checkpoint_every=3"
RANDOM = "aug=[pad_crop,mixup] model.dropout=0.2 trainer.ema=0.99 trainer.accumulate=2"
PHOTOS = "dataset=folder dataset.root=../photos image_size=64 trainer.epochs=1"
PROBE = "experiment=linear_probe model.name=resnet10t model.pretrained=false"
VIT = "dataset=voc dataset.root=../objects/synthetic image_size=56 model.widths=[8,8] split.copies=keep"
STEPS = "trainer.max_steps=40 trainer.checkpoint_every=3"


@dataclass(frozen=True)
class Trial:
    overrides: str
    kills: int
    after: str = ""  # The wait for a kill starts at the line with this text, or else at a cache's building.


TRIALS = {
    "run": Trial(f"{SMALL} {RANDOM} trainer.epochs=10", 60, "training:"),
    "sweep": Trial(
        f"-m {SMALL} trainer.epochs=3 seed=range(4) launcher=parallel launcher.jobs=2", 30, "training:"
    ),
    "race": Trial(
        f"search=race {SMALL} trainer.epochs=1 optimizer.lr=1e-6,0.05,0.1 seed=range(3)", 35, "training:"
    ),
    "raw": Trial(f"{PHOTOS} model.widths=[4] loader.cache=200", 25),
    "jpeg": Trial(f"{PHOTOS} model.widths=[4] loader.cache_format=jpeg", 25),
    "features": Trial(f"{PROBE} {PHOTOS}", 25),
    "vit": Trial(f"experiment=vit_boxes {VIT} {STEPS}", 10),
    "tiles": Trial(f"experiment=vit_masks {VIT} {STEPS} tile_scale=0.25", 10, "training:"),
    "instances": Trial(f"task=instances {VIT} {STEPS} aug=[mosaic,flip]", 10, "training:"),
    "bands": Trial(
        f"dataset=folder dataset.root=../bands model.widths=[4] aug=flip {STEPS}", 10, "training:"
    ),
}


def is_building(cache: Path, since: float) -> bool:
    """A folder that an earlier kill has left does not count until it is written to again."""
    with suppress(FileNotFoundError):
        return any(each.stat().st_mtime > since for each in cache.glob("**/*-partial/*"))
    return False


def attempt(trial: Trial, folder: Path, patience: float | None) -> float | None:
    """The seconds that the command needed, or None if it and all its children were killed first."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-u", "-m", "visionrig", "train", *trial.overrides.split()]
    started = time.time()
    with subprocess.Popen(
        [*command, "trainer.threads=1", "loader.workers=0", "name=trial"],
        cwd=folder,
        env=os.environ | {"VISIONRIG_CACHE": str(folder / "cache")},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        if trial.after:
            any(trial.after in line for line in process.stdout or ())
        else:
            while process.poll() is None and not is_building(folder / "cache", started):
                time.sleep(0.01)
        began = time.perf_counter()
        try:
            process.communicate(timeout=patience)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None
    if process.returncode:
        raise SystemExit(f"The command failed with status {process.returncode}: {' '.join(command)}")
    return time.perf_counter() - began


def outcome(folder: Path) -> dict[Path, object]:
    """The weights and the scores of each run, and the tables of the runs and of any sweep."""
    found: dict[Path, object] = {}
    for file in folder.glob("outputs/**/result.json"):
        result = json.loads(file.read_text())
        found[file] = result["status"], result["weights_sha256"], result["metrics"]
    for name in ("metrics.jsonl", "predictions.csv", "race.json"):
        found |= {file: file.read_text() for file in folder.glob(f"outputs/**/{name}")}
    return {file.relative_to(folder): content for file, content in found.items()}


def hold(name: str, scratch: Path) -> None:
    """A command that gets to its end is compared, and then starts afresh until the kills are used up."""
    trial, rng, straight = TRIALS[name], random.Random(0), scratch / f"{name}-straight"
    seconds, expected = attempt(trial, straight, None), outcome(straight)
    results = [each for file, each in expected.items() if file.name == "result.json"]
    assert seconds and {status for status, *_ in results} == {"completed"}
    kills, in_writes, rate = 0, 0, (5 if trial.after else 10) / seconds
    for rounds in count(1):
        folder = scratch / f"{name}-{rounds}"
        while attempt(trial, folder, rng.expovariate(rate) if kills < trial.kills else None) is None:
            kills += 1
            in_writes += any(folder.rglob("*partial"))
        if outcome(folder) != expected:
            raise SystemExit(f"The killed {name} differs from the unbroken one.")
        if kills == trial.kills:
            break
    print(f"{name}: {kills} kills in {rounds} rounds, {in_writes} with a write unfinished; all ended alike.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=TRIALS, help="by default, all")
    chosen = parser.parse_args().part
    with tempfile.TemporaryDirectory() as scratch:
        synthetic.spread(
            sorted(synthetic.photos(Path(scratch, "few"), 400).iterdir()), Path(scratch, "photos"), 400
        )
        synthetic.annotated(Path(scratch, "objects"), 16)
        synthetic.bands(Path(scratch, "bands"), 300)
        for name in [chosen] if chosen else TRIALS:
            hold(name, Path(scratch))


if __name__ == "__main__":
    main()
