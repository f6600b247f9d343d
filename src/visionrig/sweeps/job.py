"""One job of a multirun. All that makes a sweep durable happens here, so it holds under any launcher."""

import gc
import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from visionrig import experiment
from visionrig.config.request import request_from
from visionrig.distributed.ranks import Ranks
from visionrig.errors import PRUNED, Interrupted, JobFailed, UserError
from visionrig.lifecycle.changes import choose_folder
from visionrig.lifecycle.failure import cause_of, record_job_failure
from visionrig.own_code.importing import Importer
from visionrig.sweeps.auto.search import stop_at_deadline, time_first_job
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.launch import Launching
from visionrig.sweeps.launch.isolation import Tell
from visionrig.sweeps.launch.slots import on_free_gpus
from visionrig.sweeps.search.asha import make_pruner
from visionrig.system.console import console_log, log
from visionrig.system.signals import requeued_if_preempted
from visionrig.training.devices import release_memory


@requeued_if_preempted()
def run_job(config: DictConfig, hydra_config: DictConfig, launching: Launching, tell: Tell) -> float:
    """Returns the validation metric, or NaN for a trial that was pruned."""
    sweep = SweepFolder(Path(hydra_config.sweep.dir))
    record = sweep.read()
    request = request_from(config, hydra_config, sweep.read_code())
    request = replace(request, swept=record.swept, jobs=launching.jobs)
    folder = sweep.find_job(request)
    tell((folder, request.provenance()))
    prefix = f"[{folder.path.name.rpartition('_')[0]}] " if launching.pooled else ""
    try:
        sweep.raise_if_stopped()
        with console_log(prefix=prefix), on_free_gpus(request, sweep.path, launching.jobs) as device:
            # After a change of code or data, the job may go beside its first folder.
            with Importer(request.code).active():
                request, folder = choose_folder(replace(request, device=device), folder, Ranks())
            tell((folder, request.provenance()))
            is_timed = launching.sweeper == "auto"
            prune = stop_at_deadline(sweep) if is_timed else make_pruner(hydra_config.sweeper, sweep, folder)
            place = f"{hydra_config.job.num + 1:,}" + (f" of {record.planned:,}" if record.planned else "")
            state = " is already completed" if folder.is_completed else ""
            log.info(f"Job {place}: {folder.path.name}{state}")
            with console_log(quiet=folder.is_completed):
                experiment.run(
                    request, folder.path, lambda: sweep.read_stop_request() or prune(), is_chosen=True
                )
            if is_timed:
                time_first_job(sweep, folder)
        result = folder.result()
        return result.metrics.get(result.monitor.key, math.nan)
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Interrupted) and interruption.signal == PRUNED:
            return math.nan
        if launching.pooled:  # joblib kills the other jobs when one raises this, so they must save first.
            sweep.ask_to_stop()
            while sweep.has_running_jobs:
                time.sleep(0.1)
        raise
    except (Exception, SystemExit) as error:
        cause = cause_of(error)
        log.warning(f"{folder.path.name} failed: {cause}")
        with suppress(UserError):
            if not folder.has_started:  # Once it has started, a run records its own failure.
                record_job_failure(folder, request.provenance(), error)
    finally:
        gc.collect()  # This frees the job's tensors before the next job makes its own.
        release_memory()
    raise JobFailed(cause)
