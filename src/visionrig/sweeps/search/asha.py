"""Asynchronous successive halving (Li et al., 2020): stopping a trial that is behind at one of the rungs.

The rungs lie at `min_epochs`, and then at `reduction` times the epochs again and again. The trials meet in
rungs.json, so that they can run under any launcher, and a trial that resumes keeps its earlier verdicts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from omegaconf import DictConfig

from visionrig.errors import PRUNED
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import read_versioned, write_versioned
from visionrig.sweeps.folder import SweepFolder
from visionrig.system.signals import Stop, never

REDUCTION = 3  # unless hydra.sweeper.reduction is given
_LATEST_RUNG = 2 / 3  # of a trial's steps; stopping it later would save too little


def make_pruner(sweeper: DictConfig, sweep: SweepFolder, trial: RunFolder) -> Stop:
    """`sweeper` is `hydra.sweeper`, which the search has checked."""
    if sweeper.get("min_epochs") is None:
        return never
    *_, study = sweep.read().studies.values()
    reduction = sweeper.get("reduction", REDUCTION)
    return Pruner(sweep.path / "rungs.json", study, trial, sweeper.min_epochs, reduction)


@dataclass
class Pruner:
    """The loop asks it after every step. It looks at the trial again whenever that has saved a checkpoint."""

    file: Path
    study: str
    trial: RunFolder
    min_epochs: float
    reduction: int
    _stamp: object = None  # of result.json, when it was last looked at
    _is_behind: bool = False

    def __call__(self) -> int:
        status = (self.trial.path / "result.json").stat()
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if stamp != self._stamp:
            self._stamp = stamp
            self._is_behind = not all(self._passes(rung, score) for rung, score in self._climb_rungs())
        return PRUNED if self._is_behind else 0

    def _climb_rungs(self) -> Iterator[tuple[float, float]]:
        """Each rung reached, with the best validation score until then, signed so that higher is better."""
        result = self.trial.result()
        sign = 1 if result.monitor.higher_is_better else -1
        last_step = min(result.steps, _LATEST_RUNG * result.total_steps)
        rung = self.min_epochs
        best = -math.inf
        for row in self.trial.history():
            if result.monitor.key in row and row["step"] <= last_step:
                best = max(best, sign * row[result.monitor.key])
                while row["epoch"] >= rung:
                    yield rung, best
                    rung *= self.reduction

    def _passes(self, rung: float, score: float) -> bool:
        name = self.trial.path.name
        with FileLock(self.file.with_name(".rungs.lock")):
            studies = read_versioned(self.file)["studies"] if self.file.exists() else {}
            entries = studies.setdefault(self.study, {}).setdefault(f"{rung:g}", {})
            if name not in entries:
                rivals = [entry["score"] for other, entry in entries.items() if not self._has_failed(other)]
                places = max(1, (len(rivals) + 1) // self.reduction)
                entries[name] = {"score": score, "passed": sum(rival > score for rival in rivals) < places}
                write_versioned(self.file, {"studies": studies})
        return entries[name]["passed"]

    def _has_failed(self, name: str) -> bool:
        """A trial that led and then diverged must not keep the others out."""
        other = RunFolder(self.file.with_name(name))
        return not other.exists or other.result().status in ("failed", "diverged")
