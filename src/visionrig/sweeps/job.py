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
from visionrig.sweeps.asha import pruning
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.isolation import Tell
from visionrig.sweeps.launching import Launching
from visionrig.sweeps.slots import on_free_gpus
from visionrig.system.console import console_log, log
from visionrig.system.signals import never
from visionrig.training.devices import release_memory


def run_job(config: DictConfig, hydra_config: DictConfig, tell: Tell) -> float:
    """Returns the validation metric, or NaN for a trial that was pruned."""
    sweep, launching = SweepFolder(Path(hydra_config.sweep.dir)), Launching.of(hydra_config)
    request = replace(request_from(config, hydra_config, sweep.code()), swept=sweep.swept())
    folder = sweep.job(request)
    tell((folder, request.provenance()))
    prefix = f"[{folder.path.name.rpartition('_')[0]}] " if launching.jobs > 1 else ""
    try:
        if number := sweep.stop_request():
            raise Interrupted(number)
        with console_log(prefix=prefix), on_free_gpus(request, sweep.path, launching.jobs) as device:
            placed = replace(request, device=device, jobs=launching.jobs)
            # After a change of code or data, the job may go beside its first folder.
            with Importer(request.code).active():
                request, folder = choose_folder(placed, folder, Ranks())
            tell((folder, request.provenance()))
            prunes = pruning(hydra_config, sweep.path, folder) if launching.sweeper == "optuna" else never
            place = f"{hydra_config.job.num + 1:,}" + (f" of {total:,}" if (total := sweep.planned()) else "")
            log.info(
                f"Job {place}: {folder.path.name}{' is already completed' if folder.is_completed else ''}"
            )
            with console_log(quiet=folder.is_completed):
                result = experiment.run(
                    request, folder.path, lambda: sweep.stop_request() or prunes(), is_chosen=True
                )
        return result.metrics.get(folder.result().monitor.key, math.nan)
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Interrupted) and interruption.signal == PRUNED:
            return math.nan
        # A launcher kills the other jobs when one raises this, so let them save first.
        if launching.pooled:
            sweep.ask_to_stop()
            while sweep.has_running_jobs:
                time.sleep(0.1)
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.__context__, Interrupted):
            raise  # The scheduler has requeued this job.
        cause = cause_of(error)
        log.warning(f"{folder.path.name} failed: {cause}")
        with suppress(UserError):
            if not folder.has_started:  # Once it has started, a run records its own failure.
                record_job_failure(folder, request.provenance(), error)
    finally:
        gc.collect()  # This frees the job's tensors before the next job makes its own.
        release_memory()
    raise JobFailed(cause)
