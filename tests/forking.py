"""Shortcuts for the tests that start ranks, jobs and sweeps."""

import asyncio
import contextvars
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import traceback
from functools import partial
from importlib import import_module
from multiprocessing import forkserver, resource_tracker, util
from pathlib import Path
from types import SimpleNamespace

import torch
from joblib.externals.loky import process_executor, reusable_executor

from visionrig.runs import provenance
from visionrig.sweeps.launch import isolation
from visionrig.system.processes import process_context


def _can_fork():
    """Only Linux can fork safely, and not where CUDA is in use."""
    is_forbidden = torch.cuda.device_count() or os.environ.get("VISIONRIG_START_METHOD")
    return sys.platform == "linux" and not is_forbidden


def start_forkserver():
    """The server of `running.Forked` is itself a fork of this process, before any test has patched it."""

    spawn = util.spawnv_passfds

    def fork_and_run(python, arguments, kept):
        util.spawnv_passfds = spawn
        if pid := os.fork():
            return pid
        try:
            _let_go_of_files(kept)
            sys.stdin, sys.stdout, sys.stderr = None, sys.__stdout__, sys.__stderr__
            exec(arguments[-1], {})
        finally:
            os._exit(0)

    if _can_fork():
        resource_tracker.ensure_running()
        util.spawnv_passfds = fork_and_run
        forkserver.ensure_running()


def _let_go_of_files(kept=()):
    """They are not closed, or an inherited object could write to whatever file gets its number next."""
    inherited = {int(path.name) for path in Path("/proc/self/fd").iterdir()}
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in inherited - {0, 1, 2, nothing, *kept}:
        os.dup2(nothing, number, inheritable=False)


def fork_ranks(patch):
    """Ranks and jobs that start in an instant."""
    if _can_fork():
        for module in ("distributed.spawn", "sweeps.launch.isolation"):
            patch.setattr(
                f"visionrig.{module}.process_context", lambda _: multiprocessing.get_context("fork")
            )
        patch.setattr(isolation, "_host", _host_of_one_thread)
        patch.setattr(process_executor, "get_context", lambda: multiprocessing.get_context("fork"))


def spawn_jobs(patch, host=isolation._host):
    """Undo `fork_ranks` for a sweep's jobs, so that they get a new interpreter."""
    patch.setattr(isolation, "process_context", process_context)
    patch.setattr(isolation, "_host", host)


def _host_of_one_thread(connection, host=isolation._host):
    """OpenMP would hang in a forked process if an earlier test has used its threads."""
    torch.set_num_threads(1)
    torch.set_num_threads = lambda count: None
    host(connection)


def fork_modules(patch, *modules):
    """`python -m MODULE` runs in a fork of this process, which has done the slow imports already."""
    start = subprocess.Popen.__init__

    def starting(process, args, **options):
        words = list(args) if isinstance(args, list | tuple) else []
        arguments = words[words.index("-m") + 1 :] if "-m" in words else [None]
        if arguments[0] in modules:
            options["preexec_fn"] = partial(_become, arguments, dict(options.get("env") or os.environ))
        start(process, args, **options)

    if _can_fork():
        patch.setattr(subprocess.Popen, "__init__", starting)


def _become(arguments, environment):
    """Popen calls this in its child, which has its streams, folder and session by then. It never returns."""
    status = 1
    try:
        _let_go_of_files()
        resource_tracker._resource_tracker.__init__()  # Its pipe was among those.
        sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
        sys.stdout = sys.__stdout__ = os.fdopen(1, "w", buffering=1, closefd=False)
        sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, closefd=False)
        os.environ.clear()
        os.environ.update(environment)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        torch.set_num_threads(1)
        sys.argv = arguments
        sys.modules.pop(arguments[0], None)
        asyncio.set_event_loop_policy(None)  # It forgets any event loop of the parent.
        contextvars.Context().run(runpy.run_module, arguments[0], run_name="__main__")
        status = 0
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(status)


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
    patch.setattr("visionrig.sweeps.job.gc", SimpleNamespace(collect=lambda: None))
    # The preflight has composed every job already.
    patch.setattr("hydra.plugins.sweeper.Sweeper.validate_batch_is_legal", lambda *_: None)


def leave_plots_out(patch):
    patch.setattr("visionrig.reports.report.draw_plots", lambda *_: [])
