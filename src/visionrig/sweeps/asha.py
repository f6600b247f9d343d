"""Asynchronous successive halving (Li et al., 2020): stopping a trial that is behind at one of the rungs.

The rungs lie at `min_epochs`, and then at `reduction` times the epochs again and again. The trials meet in
rungs.json, so that they can run under any launcher, and a trial that resumes keeps its earlier verdicts.
"""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock
from omegaconf import DictConfig

from visionrig.errors import PRUNED
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import read_versioned, write_versioned
from visionrig.sweeps.sweepers import SearchSettings, sweeper_settings
from visionrig.system.signals import Stop, never

_LATEST_RUNG = 2 / 3  # of a trial's steps; stopping it later would save too little


def pruning(hydra_config: DictConfig, sweep: Path, trial: RunFolder) -> Stop:
    settings = sweeper_settings(SearchSettings, hydra_config)
    if settings.min_epochs is None:
        return never
    return Pruner(
        sweep / "rungs.json", str(settings.study_name), trial, settings.min_epochs, settings.reduction
    )


@dataclass
class Pruner:
    """The loop asks it after every step. It looks at the trial again whenever that has saved a checkpoint."""

    file: Path
    study: str
    trial: RunFolder
    min_epochs: float
    reduction: int
    _seen: object = None
    _is_behind: bool = False

    def __call__(self) -> int:
        status = (self.trial.path / "result.json").stat()
        if (seen := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._seen:
            self._seen = seen
            self._is_behind = not all(self._passes(rung, gain) for rung, gain in self._rungs_reached())
        return PRUNED if self._is_behind else 0

    def _rungs_reached(self) -> list[tuple[float, float]]:
        """Each with the trial's best validation score until then, signed so that higher is better."""
        result, reached = self.trial.result(), []
        key, sign = result.monitor.key, 1 if result.monitor.higher_is_better else -1
        last = min(result.steps, _LATEST_RUNG * result.total_steps)
        rows = [row for row in self.trial.history() if key in row and row["step"] <= last]
        for rung in (self.min_epochs * self.reduction**number for number in count()):
            if (until := next((n for n, row in enumerate(rows, 1) if row["epoch"] >= rung), None)) is None:
                break
            reached.append((rung, max(sign * row[key] for row in rows[:until])))
        return reached

    def _passes(self, rung: float, gain: float) -> bool:
        with FileLock(self.file.with_name(".rungs.lock")):
            studies = read_versioned(self.file)["studies"] if self.file.exists() else {}
            entries = studies.setdefault(self.study, {}).setdefault(f"{rung:g}", {})
            if (name := self.trial.path.name) not in entries:
                rivals = [each["score"] for other, each in entries.items() if not self._has_failed(other)]
                places = max(1, (len(rivals) + 1) // self.reduction)
                entries[name] = {"score": gain, "passed": sum(each > gain for each in rivals) < places}
                write_versioned(self.file, {"studies": studies})
        return entries[name]["passed"]

    def _has_failed(self, name: str) -> bool:
        """A trial that led and then diverged must not keep the others out."""
        other = RunFolder(self.file.with_name(name))
        return not other.exists or other.result().status in ("failed", "diverged")
