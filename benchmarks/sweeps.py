"""What a race and ASHA save on real sweeps of Fashion-MNIST, counted in jobs and in epochs."""

import argparse
import csv
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import optuna
from measuring import heading, note, record

from visionrig.runs.folder import RunFolder

COMMON = ["dataset=fashion_mnist", "model=mlp", "aug=none", "trainer.threads=1", "logger=none"]
RACED = ["trainer.epochs=1", "optimizer=sgd,adamw", "optimizer.lr=0.0003,0.003,0.03,0.3", "seed=range(8)"]
EPOCHS, TRIALS = 9, 20
SEARCHED = [
    f"trainer.epochs={EPOCHS}",
    "dataset.max_images=20000",
    "split.size=5000",
    "optimizer.lr=tag(log,interval(0.001,1.0))",
    "optimizer.weight_decay=tag(log,interval(1e-5,1e-1))",
    "task.label_smoothing=interval(0.0,0.3)",
]


def train(folder: Path, *overrides: str) -> None:
    """A job that diverges is part of the result, so the exit status says nothing here."""
    command = [sys.executable, "-m", "visionrig", "train", *COMMON, f"hydra.sweep.dir={folder}", *overrides]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".log").open("a") as log:
        subprocess.run(command, stdout=log, stderr=log)


def race(out: Path) -> None:
    """The full grid goes on from the race, whose jobs it would only repeat to the bit."""
    outcomes = []
    for name, how in (("race", "search=race"), ("grid", "-m")):
        train(out / "race", *RACED, how)
        best = next(csv.DictReader((out / "race/report.csv").read_text().splitlines()))
        jobs = len(list(out.glob("race/*/result.json")))
        outcomes.append(f"{name}: {jobs} jobs find {best['optimizer']} at {best['optimizer.lr']}")
        print(outcomes[-1], (out / "race/report.md").read_text(), sep="\n", flush=True)
    record("sweeps", "8 settings with 8 seeds", "once", *outcomes)


def trials(folder: Path) -> list[tuple[float, float]]:
    """In their order, each one's epochs and its score, which is 0 unless it was finished."""
    study = optuna.load_study(study_name="visionrig", storage=f"sqlite:///{folder}/study.db")
    runs = [RunFolder(file.parent) for file in folder.glob("*/result.json")]
    by_rate = {run.provenance().settings["optimizer.lr"]: run for run in runs}
    return [
        (
            max((row["epoch"] for row in by_rate[trial.params["optimizer.lr"]].history()), default=0),
            trial.value if trial.state.name == "COMPLETE" else 0,
        )
        for trial in study.trials
    ]


def asha(out: Path, repeats: list[int]) -> None:
    """ASHA gets half of the plain search's epochs. A trial that overruns them does not count."""
    heading("ASHA beside a plain search")
    for repeat in repeats:
        plain = out / f"plain_{repeat}"
        halving = out / f"asha_{repeat}"
        seed = f"hydra.sweeper.sampler.seed={1000 * repeat}"
        if not plain.exists():
            train(plain, *SEARCHED, seed, "search=optuna", f"hydra.sweeper.n_trials={TRIALS}")
        epochs, scores = zip(*trials(plain), strict=True)
        more = 0 if halving.exists() else TRIALS
        while more or sum(used for used, _ in trials(halving)) < sum(epochs) / 2 - EPOCHS:
            train(halving, *SEARCHED, seed, "search=asha", f"hydra.sweeper.n_trials={more or 4}")
            more = 0
        used, found = zip(*trials(halving), strict=True)
        count = sum(total <= sum(epochs) / 2 for total in accumulate(used))
        ours = f"{100 * max(found[:count]):.2f} % in {sum(used[:count]):.0f} epochs"
        theirs = f"plain search: {100 * max(scores):.2f} % in {sum(epochs):.0f}"
        note(f"repeat {repeat}", f"{ours} and {count} trials; {theirs}")
        record("sweeps", f"ASHA, repeat {repeat}", "once", ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["race", "asha"])
    parser.add_argument("--repeats", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmark-sweeps"))
    args = parser.parse_args()
    if args.what == "race":
        race(args.out)
    else:
        asha(args.out, args.repeats)


if __name__ == "__main__":
    main()
