"""Timing rivals side by side. The real data comes from $VISION_DATA."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch

from visionrig.processes import usable_cores

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKER_COUNTS = sorted({0, 1, 2, min(4, usable_cores()), usable_cores()})


def heading(title: str) -> None:
    gpu = f", {torch.cuda.get_device_name()}" if DEVICE == "cuda" else ""
    print(
        f"\n## {title}\n{usable_cores()} cores, {platform.machine()}{gpu}, torch {torch.__version__}",
        flush=True,
    )


def data_dir() -> str:
    if "VISION_DATA" not in os.environ:
        raise SystemExit("Set VISION_DATA to the folder that holds cifar-100-python.")
    return os.environ["VISION_DATA"]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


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
    results: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, measure in rivals.items():
            results[name].append(measure())
    medians = {name: statistics.median(values) for name, values in results.items()}
    first = next(iter(medians))
    for name, values in results.items():
        digits = 0 if medians[name] > 50 else 2
        ratio = f"{first} is {medians[first] / medians[name]:.2f}× this" if name != first else ""
        spread = f"({min(values):,.{digits}f} to {max(values):,.{digits}f})"
        print(f"  {name:<44}{medians[name]:>10,.{digits}f} {unit} {spread:<24}{ratio}", flush=True)
    return medians
