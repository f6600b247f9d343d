"""`search=auto` with five times the time of the default's whole command, each from an empty cache."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import DEVICE, PRECISION, heading, note, record, timed
from quality import CASES

SETS = "rsscn7", "busi", "imagenette", "amazon", "camvid", "kvasir", "bccd", "aquarium"


def command(cache: Path, *words: object) -> float:
    """Its seconds."""
    start = [sys.executable, "-m", "visionrig", *map(str, words)]
    environment = os.environ | {"VISIONRIG_CACHE": str(cache)}
    return timed(partial(subprocess.run, start, env=environment, capture_output=True, check=True))


def read(file: Path) -> dict:
    return json.loads(file.read_text())


def compare(name: str, folder: Path) -> float:
    """The share of the default's test error that the search takes away."""
    case = CASES[name]
    train = ["train", f"data={case.root}", *case.split, *case.task]
    train += [f"trainer.device={DEVICE}", f"trainer.precision={PRECISION}"]
    seconds = command(folder / "cache", *train, f"hydra.run.dir={folder / 'default'}")
    default = read(folder / "default/result.json")
    key = f"test/{default['monitor']['metric']}"
    note("default", f"{key} {default['metrics'][key]:.2%} in {seconds:.0f} s")

    sweep = folder / "search"
    budget = 5 * seconds
    spent = command(
        folder / "other cache",
        *train,
        "search=auto",
        f"search.minutes={budget / 60:.3f}",
        f"hydra.sweep.dir={sweep}",
    )
    chosen = read(sweep / "sweep.json")["chosen"]
    if len(chosen) > 1:
        command(folder / "other cache", "eval", sweep, "--out", folder / "scores.json")
    scores = (
        read(folder / "scores.json")
        if len(chosen) > 1
        else read(sweep / chosen[0] / "result.json")["metrics"]
    )
    jobs = {job.get("folder"): job.get("candidate", "default") for job in read(sweep / "search.json")["jobs"]}
    cut = 1 - (1 - scores[key]) / (1 - default["metrics"][key])
    note(
        "search",
        f"{key} {scores[key]:.2%} in {spent / budget:.0%} of {budget:.0f} s; the error is cut by {cut:.1%}",
    )
    note(
        "candidates", ", ".join(name + "*" * (job in chosen) for job, name in jobs.items()) + " (* is chosen)"
    )
    ours = f"{100 * scores[key]:.1f} in {100 * spent / budget:.0f} % of {budget:.0f} s"
    work = f"{name}: {default['monitor']['metric']}"
    record("search", work, "one seed", ours, f"{100 * default['metrics'][key]:.1f}", PRECISION)
    return cut


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, help=f"by default: {', '.join(SETS)}")
    parser.add_argument("--runs", type=Path, help="a new folder that keeps the runs")
    args = parser.parse_args()
    cuts = []
    for name in args.sets:
        heading(f"The search on {name}")
        with tempfile.TemporaryDirectory() as scratch:
            cuts.append(compare(name, Path(args.runs or scratch, name).absolute()))
    heading("All sets")
    note("mean cut of the error", f"{statistics.mean(cuts):.1%}")


if __name__ == "__main__":
    main()
