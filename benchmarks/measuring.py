"""Timing rivals side by side. The real data comes from $VISION_DATA."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_all_start_methods, get_context, set_start_method
from pathlib import Path

import numpy as np
import results
import torch
from PIL import Image

import visionrig
from visionrig.system.console import console_log
from visionrig.system.processes import usable_cores
from visionrig.training.devices import choose_device, choose_precision

DEVICE = choose_device(os.environ.get("DEVICE", "auto"))
PRECISION = os.environ.get("PRECISION") or choose_precision(DEVICE)
# `make gpu-check` asks for brief benchmarks. On a CPU they are tiny, and only show that the code runs.
BRIEF = "BRIEF" in os.environ
TINY = BRIEF and DEVICE == "cpu"
WORKER_COUNTS = sorted({0, 1, 2, min(4, usable_cores()), usable_cores()})
if BRIEF:
    WORKER_COUNTS = [0 if TINY else usable_cores()]

INTERRUPTED = 130  # the exit status after Ctrl-C
# A process inherits the peak memory of the one that starts it, so a small one does that.
_WATCHER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)"""

_title = ""


def heading(title: str) -> None:
    global _title
    _title, gpu = title, f", {torch.cuda.get_device_name()}" if DEVICE == "cuda" else ""
    print(
        f"\n## {title}\n{usable_cores()} cores, {platform.machine()}{gpu}, torch {torch.__version__}",
        flush=True,
    )


def note(who: str, text: str, **figures: object) -> None:
    """Print a result under the latest heading. `make gpu-check` also collects it in a file."""
    print(f"  {who:<43} {text}", flush=True)
    if file := os.environ.get("RESULTS_FILE"):
        with Path(file).open("a", encoding="utf-8") as lines:
            lines.write(json.dumps({"work": _title, "who": who, "text": text, **figures}) + "\n")


def record(section: str, work: str, method: str, ours: str, against: str = "", precision: str = "") -> None:
    """With RECORD=1, put a result into results.csv. `precision` is given if the work has a choice of it."""
    if os.environ.get("RECORD") and not TINY:
        method = f"`{Path(sys.argv[0]).name}`, {method}"
        processor = ", ".join(filter(None, [describe_processor(), precision]))
        results.store(
            results.Result(section if DEVICE == "cpu" else "gpu", work, ours, against, method, processor)
        )


def describe_processor() -> str:
    if DEVICE == "cuda":
        return torch.cuda.get_device_name()
    name = platform.processor() or platform.machine()
    if sys.platform == "linux" and (
        found := re.search("model name.*: (.*)", Path("/proc/cpuinfo").read_text())
    ):
        name = found[1]
    return f"{name}, {usable_cores()} cores"


def ratios(rate: float, rivals: Mapping[str, float]) -> str:
    """How many times each rival's speed this is. A rival's name ends at its first comma."""
    return "; ".join(f"{rate / theirs:.1f}× {name.partition(',')[0]}" for name, theirs in rivals.items())


def data_dir() -> str:
    if "VISION_DATA" not in os.environ:
        raise SystemExit("Set VISION_DATA to the folder that holds the benchmarks' data.")
    return os.environ["VISION_DATA"]


def mixed_photos(folder: Path, count: int, classes: int) -> Path:
    """Different crops of coco_tiny's photos, as JPEGs with long sides of 300 to 1,200 pixels."""
    files = sorted(Path(data_dir(), "coco_tiny").rglob("*.jpg"))
    rng = np.random.default_rng(count)
    for number in range(count):
        photo = Image.open(files[number % len(files)]).convert("RGB")
        sides = rng.uniform(0.4, 0.8, 2) * photo.size
        corner = rng.random(2) * (photo.size - sides)
        size = np.rint(sides / sides.max() * 300 * 4 ** rng.beta(2, 3)).astype(int).tolist()
        (place := folder / f"class {number % classes}").mkdir(parents=True, exist_ok=True)
        crop = photo.resize(size, box=(*corner, *corner + sides))
        grain = rng.integers(-5, 6, (crop.height, crop.width, 1))
        Image.fromarray((crop + grain).clip(0, 255).astype(np.uint8)).save(
            place / f"{number}.jpg", quality=92
        )
    return folder


def own_process() -> ProcessPoolExecutor:
    """For a peer. visionrig has not tuned its allocator, and its workers start as they do in a script."""
    return ProcessPoolExecutor(1, get_context("spawn"), initializer=_start_workers_as_usual)


def _start_workers_as_usual() -> None:
    """A spawned process would spawn its workers too, and each of those would import torch again."""
    set_start_method(get_all_start_methods()[0], force=True)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if DEVICE != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def whole(*words: object) -> tuple[float, float]:
    """The seconds of a Python command, and the megabytes of its largest process."""
    began = time.perf_counter()
    line = [sys.executable, "-c", _WATCHER, sys.executable, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode not in (0, INTERRUPTED):
        raise SystemExit(done.stderr)
    return time.perf_counter() - began, int(done.stdout.split()[-1]) / 1000


def images_per_second(batches: Iterable) -> float:
    """One whole pass, with each batch brought to the device as training would need it."""
    sizes: list[int] = []
    seconds = timed(lambda: sizes.extend(len(images.to(DEVICE, non_blocking=True)) for images, _ in batches))
    return sum(sizes) / seconds


def fastest(candidates: Mapping[str, Callable[[], float]]) -> tuple[str, Callable[[], float]]:
    """The setting with the highest rate, after a pass to warm each up."""
    name = max(candidates, key=lambda name: (candidates[name](), candidates[name]())[1])
    return name, candidates[name]


def race(
    rivals: Mapping[str, Callable[[], float]], unit: str = "images/s", rounds: int = 5
) -> dict[str, float]:
    """Measure each in turn, round after round, so that a noisy minute falls on all alike."""
    measured: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 if TINY else min(rounds, 3) if BRIEF else rounds):
        for name, measure in rivals.items():
            measured[name].append(measure())
    medians = {name: statistics.median(values) for name, values in measured.items()}
    first = next(iter(medians))
    for name, values in measured.items():
        digits = 0 if medians[name] > 50 else 2
        ratio = f"; {first} is {medians[first] / medians[name]:.2f}× this" if name != first else ""
        spread = f"({min(values):,.{digits}f} to {max(values):,.{digits}f})"
        note(name, f"{medians[name]:,.{digits}f} {unit} {spread}{ratio}", unit=unit, rounds=values)
    return medians


def run(*overrides: str) -> dict:
    """The result.json of a run that is thrown away."""
    with tempfile.TemporaryDirectory() as folder, console_log(muted=True):
        precision = [f"trainer.precision={PRECISION}"] if "PRECISION" in os.environ else []
        place = f"trainer.device={DEVICE}", f"hydra.run.dir={folder}"
        result = visionrig.run([*precision, *overrides, "dataset.download=false", *place])
        return json.loads((result.dir / "result.json").read_text())


def race_to_accuracy(
    rivals: Mapping[str, Callable[[int], tuple[float, float]]], once: Collection[str] = (), section: str = ""
) -> None:
    """Each gives the seconds and the accuracy for a seed. They take turns, but those in `once` have one."""
    seeds = range(1 if BRIEF else 3)
    outcomes: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
    for seed in seeds:
        for name, measure in rivals.items():
            if not (seed and name in once):
                outcomes[name].append(found := measure(seed))
                print(f"    seed {seed}, {name}: {found[1]:.2%} in {found[0]:.1f} s", flush=True)
    means = []
    for name, found in outcomes.items():
        seconds, accuracies = zip(*found, strict=True)
        mean = f"{statistics.mean(accuracies):.1%} in {statistics.mean(seconds):.1f} s".replace("%", " %")
        spread = f"{min(accuracies):.1%} to {max(accuracies):.1%}; {min(seconds):.1f} to {max(seconds):.1f} s"
        note(name, f"{mean} ({spread})", seconds=seconds, accuracies=accuracies)
        means.append(f"{name}: {mean}")
    if section:
        method = f"mean of {len(seeds)} seeds" if len(seeds) > 1 else "one seed"
        record(section, _title, method, means[0], "; ".join(means[1:]), PRECISION)
