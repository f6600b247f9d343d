"""Shortcuts for the tests that start ranks, jobs and sweeps."""

import multiprocessing
import os
import sys
from importlib import import_module

import torch
from joblib.externals.loky import process_executor, reusable_executor

from visionrig.runs import provenance
from visionrig.sweeps.launch import isolation


def fork_ranks(patch):
    """Ranks and jobs that start in an instant. Only Linux can fork safely, and not where CUDA is in use."""
    if (
        sys.platform == "linux"
        and not torch.cuda.device_count()
        and not os.environ.get("VISIONRIG_START_METHOD")
    ):
        for module in ("distributed.spawn", "sweeps.launch.isolation"):
            patch.setattr(
                f"visionrig.{module}.process_context", lambda _: multiprocessing.get_context("fork")
            )
        patch.setattr(isolation, "_host", _host_of_one_thread)
        patch.setattr(process_executor, "get_context", lambda: multiprocessing.get_context("fork"))


def _host_of_one_thread(connection, host=isolation._host):
    """OpenMP would hang in a forked process if an earlier test has used its threads."""
    torch.set_num_threads(1)
    torch.set_num_threads = lambda count: None
    host(connection)


def end_pool():
    """joblib keeps its workers, which would carry one test's patches and folder into the next."""
    if pool := reusable_executor._executor:
        pool.shutdown(kill_workers=True)


def warm_up():
    """What every forked job or rank would otherwise do for itself."""
    for name in ("timm", "matplotlib.backends.backend_agg", "matplotlib.figure"):
        import_module(name)
    for name in ("sweeps.job", "loggers.tensorboard", "reports.report", "reports.run_page"):
        import_module(f"visionrig.{name}")
    provenance._distributions()


def run_jobs_here(patch):
    patch.setattr("visionrig.sweeps.launch.hydra_app.JobProcess", lambda: None)


def leave_plots_out(patch):
    patch.setattr("visionrig.reports.report.draw_plots", lambda *_: [])
