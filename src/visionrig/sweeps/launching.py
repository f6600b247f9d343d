"""What a sweep needs to know of the Hydra launcher and sweeper that run it."""

from dataclasses import dataclass

from joblib import effective_n_jobs
from omegaconf import DictConfig


@dataclass(frozen=True)
class Launching:
    jobs: int  # side by side on this machine
    remote: bool  # whether a scheduler starts the jobs, perhaps on other hardware
    searching: bool  # whether a job's score decides on later jobs

    @classmethod
    def of(cls, hydra_config: DictConfig) -> "Launching":
        launcher, sweeper = hydra_config.launcher._target_, hydra_config.sweeper._target_
        jobs = effective_n_jobs(hydra_config.launcher.n_jobs) if "joblib" in launcher else 1
        return cls(
            jobs, "joblib" not in launcher and "BasicLauncher" not in launcher, "BasicSweeper" not in sweeper
        )

    @property
    def pooled(self) -> bool:
        """Whether jobs run in joblib's worker processes."""
        return self.jobs > 1
