"""Each command beside the script that it replaces, on a small input and on one that is ten times as large.

Both are timed as whole commands, and from a Python process that has done the work before. What visionrig
knows about the files is in its cache, as it is after any first command, but the audit's features are not.
"""

import argparse
import contextlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import reports
import steps
import usual_scripts
from measuring import INTERRUPTED, heading, mixed_photos, note, own_process, record, whole

import visionrig
from visionrig.cli import main as command
from visionrig.system.console import console_log

PHOTOS = 150, 1500
ROUNDS = 2  # The quicker one counts.
FINETUNING = "experiment=finetune", "trainer.max_steps=1", "trainer.device=cpu"
STARTING = *FINETUNING, "split=none", "hydra.run.dir=out/run", "+callbacks.leave._target_=first_step.Leave"
PREVIEW = "dataset=folder", "aug=imagenet", "image_size=224"


@dataclass(frozen=True)
class Job:
    size: str
    ours: Sequence[object]
    theirs: Sequence[object]


@cache
def photos(count: int) -> Path:
    return mixed_photos(Path(f"photos {count}").absolute(), count, usual_scripts.CLASSES)


@cache
def trained(name: str = usual_scripts.MODEL) -> Path:
    settings = [*FINETUNING, f"dataset.root={photos(200)}", f"model.name={name}", f"name={name}"]
    with console_log(muted=True):
        return visionrig.run(settings).dir


@cache
def in_int8() -> Path:
    quietly(command, ["export", str(trained()), "--int8"])
    return trained() / "model.int8.onnx"


def sweep(runs: int) -> Path:
    reports.write_sweep(root := Path(f"runs {runs}"), 5, runs)
    return root / "sweep"


def on_photos(make: Callable[[Path], tuple], counts: Sequence[int] = PHOTOS) -> Callable[[], list[Job]]:
    return lambda: [Job(f"{count:,} photos", *make(photos(count))) for count in counts]


def predicting(model: Callable[[], Path]) -> Callable[[], list[Job]]:
    return on_photos(lambda top: (["predict", model(), top, "--out", "out/a.csv"], ["predict", top, "out/b"]))


JOBS: dict[str, Callable[[], list[Job]]] = {
    "stats": on_photos(lambda top: (["stats", f"data={top}"], ["stats", top])),
    "preview": on_photos(
        lambda top: (["preview", *PREVIEW, f"dataset.root={top}"], ["preview", top, "out/b.png"])
    ),
    "start": on_photos(lambda top: (["train", *STARTING, f"dataset.root={top}"], ["start", top])),
    "eval": on_photos(
        lambda top: (["eval", trained(), f"data={top}", "split.copies=keep"], ["evaluate", top])
    ),
    "predict": predicting(trained),
    "int8": predicting(in_int8),
    "embed": on_photos(lambda top: (["embed", trained(), top], ["embed", top, "out/b"])),
    "explain": on_photos(
        lambda top: (["explain", trained(), top, "--out", "out/a"], ["explain", top, "out/b"]), (15, 150)
    ),
    "audit": on_photos(
        lambda top: (["audit", f"data={top}", "--out", "out/a.csv"], ["audit", top, "out/b.csv"]), (75, 750)
    ),
    "export": lambda: [
        Job(name, ["export", trained(name), "--out", "out/a.onnx"], ["export", name, "out/b.onnx"])
        for name in ("mobilenetv3_small_100.lamb_in1k", "resnet50.a1_in1k")
    ],
    "report": lambda: [
        Job(f"{runs} runs", ["report", top := sweep(runs)], ["report", top, "out/b"]) for runs in (50, 500)
    ],
}


def quietly(function: Callable, *arguments: object) -> float:
    """Its seconds."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        began = time.perf_counter()
        try:
            function(*arguments)
        except SystemExit as leaving:
            if leaving.code not in (0, INTERRUPTED):
                raise
        return time.perf_counter() - began


def forget() -> None:
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    for features in Path(os.environ["VISIONRIG_CACHE"]).glob("*/*/features.bin"):
        shutil.rmtree(features.parent)


def compare(job: Job, ours: Executor, theirs: Executor) -> float:
    """How many times the script's speed the whole command has."""
    own_words, (script, *words) = (list(map(str, own)) for own in (job.ours, job.theirs))
    ways = (
        lambda: (ours.submit(quietly, command, own_words).result(),),
        lambda: (theirs.submit(quietly, getattr(usual_scripts, script), *words).result(),),
        lambda: whole("-m", "visionrig", *own_words),
        lambda: whole(usual_scripts.__file__, script, *words),
    )
    rounds = [[(forget(), way())[1] for way in ways] for _ in range(ROUNDS)]
    (inside,), (their_inside,), (seconds, memory), (their_seconds, their_memory) = map(min, *rounds)
    note(
        job.size,
        f"the command {seconds:.1f} s against {their_seconds:.1f}: {their_seconds / seconds:.2f}×; "
        f"from Python {inside:.2f} s against {their_inside:.2f}: {their_inside / inside:.2f}×; "
        f"{memory:,.0f} MB against {their_memory:,.0f}",
    )
    return their_seconds / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*JOBS, "steps"], help=f"of {', '.join(JOBS)} and steps")
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["VISIONRIG_CACHE"] = f"{scratch}/cache"
        os.environ["PYTHONPATH"] = str(Path(usual_scripts.__file__).parent)
        with own_process() as ours, own_process() as theirs:
            for name in names:
                heading(name)
                if name == "steps":
                    steps.time_tasks()
                    continue
                jobs = JOBS[name]()
                speeds = " and ".join(f"{compare(job, ours, theirs):.1f}×" for job in jobs)
                sizes = " and ".join(job.size for job in jobs)
                record("commands", f"`{name}`: {sizes}", f"the quicker of {ROUNDS} rounds", speeds)


if __name__ == "__main__":
    main()
