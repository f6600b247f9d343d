"""The way into a sweep, for the command line and for Python."""

from collections.abc import Sequence
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from visionrig.errors import UserError, install_command, require_extra
from visionrig.sweeps import hydra_app
from visionrig.sweeps.grid import Grid, with_configured
from visionrig.sweeps.isolation import JobProcess
from visionrig.sweeps.launching import Launching
from visionrig.system.processes import long_imports

if TYPE_CHECKING:
    from visionrig.sweeps.multirun import Outcome


def start_sweep(
    flags: Sequence[str], overrides: Sequence[str], config_dirs: Sequence[str], grid: Grid, config: DictConfig
) -> "Outcome":
    """`config` is the first job's. The jobs' process imports torch while this one does."""
    grid, launching = with_configured(grid, overrides, config, config_dirs), Launching.of(config.hydra)
    if launching.sweeper == "optuna":
        require_extra("optuna", "optuna", "A search")
        if int((version := metadata.version("optuna")).partition(".")[0]) < 4:
            raise UserError(f"Optuna {version} is too old. Upgrade it with: {install_command('optuna')}")
    jobs = grid.every_value() if launching.searching else grid.every_job()
    process = None if launching.remote else JobProcess()
    if process and not launching.pooled:
        process.start()
    with hydra_app.jobs_apart(process):
        with long_imports():
            from visionrig.sweeps.multirun import multirun

        return multirun(
            config, grid, jobs, config_dirs, partial(hydra_app.launch, flags, overrides, config_dirs)
        )
