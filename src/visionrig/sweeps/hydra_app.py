"""visionrig as a Hydra application: the function that Hydra's launchers call, and the way in to them."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import RunMode
from omegaconf import DictConfig

from visionrig.config.composition import explained, own_hydra
from visionrig.config.options import CONF
from visionrig.config.request import request_from
from visionrig.errors import JobFailed, UserError
from visionrig.sweeps.deaths import record_death
from visionrig.sweeps.isolation import Died, JobProcess, Tell
from visionrig.sweeps.launching import Launching
from visionrig.system.processes import die_with_parent, leave_stopping_to_parent, long_imports

LaunchJobs = Callable[[Sequence[Sequence[str]]], None]  # runs these jobs, and returns when all have ended
Steering = Callable[[LaunchJobs, DictConfig], None]  # chooses a sweep's jobs, given the sweep's config

_steering: ContextVar[Steering | None] = ContextVar("steering", default=None)
_job_process: ContextVar[JobProcess | None] = ContextVar("job_process", default=None)


def launch(
    flags: Sequence[str],
    overrides: Sequence[str],
    config_dirs: Sequence[str],
    more: Sequence[str] = (),
    steering: Steering | None = None,
) -> None:
    own_argv, sys.argv = sys.argv, [sys.argv[0], *flags, *overrides, *more]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise errors, instead of printing them
    token = _steering.set(steering)
    try:
        with explained(overrides, config_dirs), own_hydra():
            hydra.main(str(CONF), "config", version_base="1.3")(_job)()
    finally:
        sys.argv = own_argv
        _steering.reset(token)


def steer(launcher: Launcher, config: DictConfig) -> None:
    """What the sweepers in hydra_plugins call."""
    if (steering := _steering.get()) is None:
        raise UserError("This sweeper works only under visionrig train.")
    launched = 0

    def launch_jobs(jobs: Sequence[Sequence[str]]) -> None:
        nonlocal launched
        # Hydra gives each job the sweep's own `hydra` overrides.
        own = [
            [each for each in job if not each.lstrip("+~").startswith(("hydra.", "hydra/"))] for job in jobs
        ]
        for outcome in launcher.launch(own, initial_job_idx=launched):
            _ = outcome.return_value  # This raises any error that the job has not recorded as its own.
        launched += len(jobs)

    steering(launch_jobs, config)


@contextmanager
def jobs_apart(process: JobProcess | None) -> Iterator[None]:
    """Say to which process this one hands any jobs that Hydra runs here."""
    token = _job_process.set(process)
    try:
        yield
    finally:
        _job_process.reset(token)
        if process:
            process.close()


def _job(config: DictConfig) -> float | None:
    """What Hydra calls, in this process or in one of its launcher's. It returns the validation score."""
    hydra_config: DictConfig = HydraConfig.get()  # type: ignore[assignment]
    if hydra_config.mode is not RunMode.MULTIRUN:
        run_alone(config, hydra_config, Path(hydra_config.runtime.output_dir))
        return None
    launching = Launching.of(hydra_config)
    process = _process_of_pool_worker() if launching.pooled else _job_process.get()
    try:
        try:
            if process is None:
                return _job_here(config, None, lambda note: None)
            return process.call(partial(_job_here, config, Singleton.get_state()))
        except Died as death:
            if death.note:
                record_death(*death.note, cause=str(death))
            raise JobFailed(str(death)) from None
    except JobFailed:
        if launching.sweeper == "other":
            raise
        return math.nan


@cache
def _process_of_pool_worker() -> JobProcess:
    die_with_parent()
    leave_stopping_to_parent()
    return JobProcess()


def _job_here(config: DictConfig, hydra_state: Any, tell: Tell) -> float:
    if hydra_state:
        setup_globals()
        Singleton.set_state(hydra_state)
    with long_imports():
        from visionrig.sweeps.job import run_job

    return run_job(config, HydraConfig.get(), tell)  # type: ignore[arg-type]


def run_alone(config: DictConfig, hydra_config: DictConfig, folder: Path) -> None:
    with long_imports():
        from visionrig import experiment

    experiment.run(request_from(config, hydra_config), folder.expanduser().absolute())
