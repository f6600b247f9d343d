"""What a sweep needs to know of the Hydra launcher and sweeper that run it."""

from dataclasses import dataclass
from typing import Literal

from omegaconf import DictConfig

Sweeper = Literal["grid", "race", "optuna", "other"]
_SWEEPERS: dict[str, Sweeper] = {
    "hydra._internal.core_plugins.basic_sweeper.BasicSweeper": "grid",
    "hydra_plugins.visionrig_sweepers.Race": "race",
    "hydra_plugins.visionrig_sweepers.Search": "optuna",
}


@dataclass(frozen=True)
class Launching:
    jobs: int  # side by side on this machine
    remote: bool  # whether a scheduler starts the jobs, perhaps on other hardware
    sweeper: Sweeper

    @classmethod
    def of(cls, hydra_config: DictConfig) -> "Launching":
        launcher = hydra_config.launcher._target_
        from joblib import effective_n_jobs  # A single run need not wait for it.

        jobs = effective_n_jobs(hydra_config.launcher.n_jobs) if "joblib" in launcher else 1
        remote = "joblib" not in launcher and "BasicLauncher" not in launcher
        return cls(jobs, remote, _SWEEPERS.get(hydra_config.sweeper._target_, "other"))

    @property
    def searching(self) -> bool:
        """Whether the jobs' values are chosen along the way, so that they cannot be listed beforehand."""
        return self.sweeper in ("optuna", "other")

    @property
    def pooled(self) -> bool:
        """Whether joblib's worker processes start the jobs."""
        return self.jobs > 1
