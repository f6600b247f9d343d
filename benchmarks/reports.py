"""How long `visionrig report` and `visionrig runs` take over 1,000 runs that have 10,000 test images each.

The runs are copies of one real run's records, with other settings and synthetic per-image results.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import visionrig
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import write_per_image
from visionrig.system.console import console_log

IMAGES = {"val": 5_000, "test": 10_000}


def write_sweep(root: Path, seeds: int, runs: int = 1000) -> None:
    with console_log(muted=True):
        real = RunFolder(
            visionrig.run(["trainer.epochs=2", "dataset.max_images=200", f"hydra.run.dir={root}/real"]).dir
        )
    result = real.result()
    provenance = real.provenance()
    rng = np.random.default_rng(0)
    scored = {part: {"images": count, "digest": part} for part, count in IMAGES.items()}
    for number, (rate, decay, seed) in enumerate(
        product(range(1, 11), range(runs // 10 // seeds), range(seeds))
    ):
        folder = RunFolder(root / f"sweep/{number}")
        folder.path.mkdir(parents=True)
        own = {"optimizer.lr": rate / 100, "optimizer.weight_decay": decay / 1e4, "seed": seed}
        overrides = [f"{key}={value}" for key, value in own.items()]
        folder.write_provenance(provenance.updated(settings=provenance.settings | own, overrides=overrides))
        hits = {f"{part}/top1": rng.random(count) < 0.6 + rate / 100 for part, count in IMAGES.items()}
        write_per_image(folder, hits | {f"{part}/loss": rng.random(count) for part, count in IMAGES.items()})
        metrics = result.metrics | {name: values.mean() for name, values in hits.items()}
        result.updated(metrics=metrics, scored=scored).write(folder.path / "result.json")
        (folder.path / "metrics.jsonl").write_bytes((real.path / "metrics.jsonl").read_bytes())


def seconds(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "visionrig", *command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    print("| 1,000 runs | `report` | `runs` |\n| --- | ---: | ---: |")
    for seeds in (10, 1):
        with tempfile.TemporaryDirectory() as root:
            write_sweep(Path(root), seeds)
            times = ([seconds(name, f"{root}/sweep") for _ in range(3)] for name in ("report", "runs"))
            cells = (f"{statistics.median(t):.1f} s ({min(t):.1f}–{max(t):.1f})" for t in times)
            print(f"| in {1000 // seeds:,} rows | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
