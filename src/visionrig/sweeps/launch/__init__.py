"""Starting a sweep's jobs with Hydra's launchers and sweepers."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from omegaconf import DictConfig, OmegaConf

from visionrig.config.checking import check_arguments

Settings = TypeVar("Settings")
Sweeper = Literal["grid", "race", "optuna", "auto", "other"]
_SWEEPERS: dict[str, Sweeper] = {
    "hydra._internal.core_plugins.basic_sweeper.BasicSweeper": "grid",
    "hydra_plugins.visionrig_sweepers.Race": "race",
    "hydra_plugins.visionrig_sweepers.Search": "optuna",
    "hydra_plugins.visionrig_sweepers.Auto": "auto",
}


@dataclass(frozen=True)
class Launching:
    """What a sweep needs to know of its launcher and its sweeper."""

    jobs: int  # side by side on this machine
    remote: bool  # whether a scheduler starts the jobs, perhaps on other hardware
    sweeper: Sweeper

    @classmethod
    def of(cls, hydra_config: DictConfig) -> "Launching":
        launcher = hydra_config.launcher
        sweeper = _SWEEPERS.get(hydra_config.sweeper._target_, "other")
        if "joblib" not in launcher._target_:
            return cls(1, "BasicLauncher" not in launcher._target_, sweeper)
        from joblib import effective_n_jobs  # A single run need not wait for it.

        return cls(effective_n_jobs(launcher.n_jobs), False, sweeper)

    @property
    def searching(self) -> bool:
        """Whether the jobs' values are chosen along the way, so that they cannot be listed beforehand."""
        return self.sweeper in ("optuna", "auto", "other")

    @property
    def pooled(self) -> bool:
        """Whether joblib's worker processes start the jobs."""
        return self.jobs > 1


def read_sweeper_settings(kind: type[Settings], hydra_config: DictConfig) -> Settings:
    """Check the keys under `hydra.sweeper` against the fields of a dataclass, and build that."""
    tree: Any = OmegaConf.to_container(hydra_config.sweeper, resolve=True)
    given = {key: value for key, value in tree.items() if not key.startswith("_")}
    check_arguments(kind, given, "hydra.sweeper")
    return kind(**given)
