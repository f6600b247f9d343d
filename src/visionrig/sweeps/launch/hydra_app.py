"""visionrig as a Hydra application: the ways into a run or a sweep, and the function that launchers call.

This module imports no torch, so that the jobs' process can import it while the sweep's own process does.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import RunMode
from omegaconf import DictConfig

from visionrig.config.composition import explaining_errors, own_hydra, searching
from visionrig.config.hydra_versions import VERSION_BASE
from visionrig.config.options import CONF
from visionrig.config.passwords import hide
from visionrig.config.request import request_from
from visionrig.errors import JobFailed, UserError, require_extra
from visionrig.lifecycle.failure import record_job_failure
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import Provenance
from visionrig.sweeps.grid import Grid, add_configured_axes
from visionrig.sweeps.launch import Launching
from visionrig.sweeps.launch.isolation import Died, JobProcess, Tell
from visionrig.system.console import log
from visionrig.system.processes import die_with_parent, leave_stopping_to_parent, long_imports

if TYPE_CHECKING:
    from visionrig.sweeps.multirun import Outcome

# A race or a search chooses its own jobs, and this hands it Hydra's launcher.
steering: ContextVar[Callable[[Launcher], None]] = ContextVar("steering")
job_process: ContextVar[JobProcess | None] = ContextVar("job_process", default=None)  # None is this process


def run_alone(config: DictConfig, hydra_config: DictConfig, folder: Path) -> None:
    with long_imports():
        from visionrig import experiment

    experiment.run(request_from(config, hydra_config), folder.expanduser().absolute())


def run_sweep(flags: Sequence[str], grid: Grid, config: DictConfig) -> "Outcome":
    """`flags` are for Hydra's command line, and `config` is the first job's."""
    began = time.monotonic()
    whole_grid = add_configured_axes(grid, config)
    launching = Launching.of(config.hydra)
    if launching.sweeper == "optuna":
        require_extra("optuna", "optuna", "A search")
    jobs = whole_grid.list_probes() if launching.searching else whole_grid.list_jobs()
    with ExitStack() as stack:
        process = None if launching.remote else JobProcess()
        stack.callback(job_process.reset, job_process.set(process))
        if process:
            stack.callback(process.close)
            if not launching.pooled:
                process.start()
        with long_imports():
            from visionrig.sweeps.multirun import Multirun

        launch = partial(run_hydra, [*flags, "--multirun"], grid.overrides, grid.config_dirs)
        return Multirun(config, whole_grid, launching, began).run(jobs, launch)


def run_hydra(flags: Sequence[str], overrides: Sequence[str], config_dirs: Sequence[str], *more: str) -> None:
    """Hand Hydra a command line. `more` are overrides that the user has not written."""
    own_argv = sys.argv
    command = hide(own_argv)  # A launcher may pickle this into a file.

    def run_task(config: DictConfig) -> float | None:
        sys.argv = command  # A run records the user's command, and not Hydra's or that of a worker.
        return _run_task(config)

    sys.argv = [sys.argv[0], *flags, *searching(config_dirs), *overrides, *more]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors, instead of printing them.
    try:
        with explaining_errors(overrides, config_dirs), own_hydra():
            hydra.main(str(CONF), "config", **VERSION_BASE)(run_task)()
    finally:
        sys.argv = own_argv


def _run_task(config: DictConfig) -> float | None:
    """Hydra calls this, in this process or in one of its launcher's. A job returns its validation score."""
    hydra_config: Any = HydraConfig.get()
    if hydra_config.mode is not RunMode.MULTIRUN:
        run_alone(config, hydra_config, Path(hydra_config.runtime.output_dir))
        return None
    launching = Launching.of(hydra_config)
    process = _get_pool_workers_process() if launching.pooled else job_process.get()
    try:
        if process is None:
            return _run_job(config, launching, None, lambda note: None)
        return process.call(partial(_run_job, config, launching, Singleton.get_state()))
    except (Died, JobFailed) as failure:
        if isinstance(failure, Died) and failure.note:
            record_death(*failure.note, cause=str(failure))
        if launching.sweeper == "other":
            raise JobFailed(str(failure)) from None
        return math.nan


@cache
def _get_pool_workers_process() -> JobProcess:
    die_with_parent()
    leave_stopping_to_parent()
    return JobProcess()


def _run_job(config: DictConfig, launching: Launching, hydra_state: Any, tell: Tell) -> float:
    if hydra_state:
        setup_globals()
        Singleton.set_state(hydra_state)
    with long_imports():
        from visionrig.sweeps.job import run_job

    return run_job(config, HydraConfig.get(), launching, tell)  # type: ignore[arg-type]


def record_death(folder: RunFolder, provenance: Provenance, *, cause: str) -> None:
    """For a job whose process could not record its own failure."""
    log.warning(f"{folder.path.name} failed: {cause}")
    record_job_failure(folder, provenance, UserError(cause))


@contextmanager
def outlasting_killed_jobs() -> Iterator[None]:
    """Hydra's submitit launcher would give up at the first killed job, while the others are still queued.

    The launcher keeps its jobs to itself, so the only way to reach them is the public method that it calls.
    """
    from submitit import Job
    from submitit.core.utils import UncompletedJobError

    original = Job.results

    def results_or_nan(job: Job) -> list[Any]:
        try:
            return original(job)
        except UncompletedJobError:
            log.warning(f"Job {job.job_id} ended without a result. See {job.paths.stderr}.")
            lost = JobReturn(status=JobStatus.COMPLETED)
            lost.return_value = math.nan
            return [lost]

    Job.results = results_or_nan  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Job.results = original  # type: ignore[method-assign]
