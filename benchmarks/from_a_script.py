"""The script of docs/from-a-script.md beside its config: the speed of their loaders, and their accuracy."""

import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from measuring import data_dir, heading, images_per_second, own_process, race, race_to_accuracy, record
from torch.utils.data import DataLoader

import visionrig
from visionrig.config.roots import with_root
from visionrig.system.console import console_log

PAGE = Path(__file__).parents[1] / "docs/from-a-script.md"


def overrides(*more: str) -> list[str]:
    return with_root(Path("conf/cifar.yaml"), ["trainer.device=cpu", *more], is_sweep=False)


def script_loader(workers: int) -> float:
    train = importlib.import_module("cifar").datasets()["train"]
    return images_per_second(DataLoader(train, 128, shuffle=True, num_workers=workers))


def script(seed: int) -> tuple[float, float]:
    began = time.perf_counter()
    accuracy = importlib.import_module("cifar").main(seed=seed)
    return time.perf_counter() - began, accuracy


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with own_process() as pool:
        return pool.submit(work, *arguments).result()


def config(seed: int) -> tuple[float, float]:
    began = time.perf_counter()
    run = visionrig.run(overrides(f"seed={seed}", f"name=seeds/{seed}"))
    return time.perf_counter() - began, run.metrics["test/top1"]


def main() -> None:
    os.environ["VISION_DATA"] = str(Path(data_dir()).absolute())
    with tempfile.TemporaryDirectory() as scratch, console_log(muted=True):
        os.chdir(scratch)
        sys.path.append(scratch)
        for name, text in re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)

        heading("The script's Compose")
        ours = visionrig.loaders(overrides()).train
        peers = {f"DataLoader, {count} workers": partial(apart, script_loader, count) for count in (0, 2)}
        rate, *theirs = race({"visionrig": partial(images_per_second, ours), **peers}, rounds=3).values()
        against = f"{rate / max(theirs):.1f}× its DataLoader"
        record(
            "loading",
            "a CIFAR script's unchanged `Compose`",
            "median of the rounds",
            f"{rate:,.0f}/s",
            against,
        )

        heading("The whole script")
        race_to_accuracy({"visionrig": config, "the script": partial(apart, script)})
        subprocess.run([sys.executable, "-m", "visionrig", "report", "outputs/seeds"], check=True)


if __name__ == "__main__":
    main()
