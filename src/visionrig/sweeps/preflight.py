"""Trying the command and every job's config before the first job trains."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from visionrig.build.setup import Setup, resolve
from visionrig.checks.settings import require_extras, validate
from visionrig.config.identity import digest, identity, varied_incidentally
from visionrig.config.overrides import override_key
from visionrig.config.request import Request, compose
from visionrig.distributed.ranks import Ranks
from visionrig.errors import OtherTask, UserError
from visionrig.lifecycle.changes import choose_folder, refuse_changes
from visionrig.lifecycle.start import prepare_task, with_earlier_choices
from visionrig.own_code.definitions import why_unwritable
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.launch import Launching
from visionrig.system.console import console_log, progress_bar
from visionrig.training.per_image import identify_samples


@dataclass
class Plan:
    code: Snapshot  # of all the jobs
    on_change: str
    folders: list[RunFolder] = field(default_factory=list)  # one for each request
    higher_is_better: bool = True
    data: dict[str, Setup] = field(default_factory=dict)  # for a search, a job by the fingerprint of its data
    validation: set[str] = field(default_factory=set)  # the digests of the images that pick a winner


def check_command(grid: Grid, launching: Launching) -> None:
    if Ranks.of_torchrun().world > 1:
        raise UserError("torchrun starts one run, not a sweep. In a sweep, give each job trainer.devices=N.")
    if unused := {"hydra.sweep.subdir", "hydra.run.dir"}.intersection(map(override_key, grid.first)):
        raise UserError(f"{min(unused)} has no effect: jobs name their own folders, in hydra.sweep.dir.")
    if not launching.searching and any(sweep.is_interval_sweep() for sweep in grid.sweeps):
        raise UserError("An interval(…) has no list of values to sweep. Add search=optuna, or use range(…).")


def compose_jobs(grid: Grid, jobs: Sequence[Sequence[str]]) -> list[Request]:
    requests = []
    with progress_bar("Composing the jobs", len(jobs)) as advance:
        for job in jobs:
            requests.append(compose(job, grid.config_dirs)[0])
            advance(1)
    swept = list(dict.fromkeys([*grid.swept, *varied_incidentally(request.settings for request in requests)]))
    return [replace(request, swept=swept) for request in requests]


def check_jobs(requests: Sequence[Request], code: Snapshot, sweep: SweepFolder, launching: Launching) -> Plan:
    """Raise the first mistake, with its job. Of new jobs that differ only in their seed, one is resolved.

    This also downloads data and weights once, here, where a cluster has its network.
    """
    plan = Plan(code, requests[0].config.on_change)
    tried = set()
    with console_log(muted=True), progress_bar("Checking the jobs", len(requests)) as advance:
        for request in requests:
            advance(1)
            folder = sweep.find_job(request)
            kind = digest(identity(request.settings, request.swept) | {"seed": None})
            try:
                require_extras(request.config)
                request = replace(request, device="cpu" if launching.remote else None)
                request, folder = choose_folder(request, folder, Ranks())
                if kind in tried and not folder.has_progress:
                    validate(request.config)
                    continue
                setup = resolve(with_earlier_choices(request, folder))
                refuse_changes(request, setup, folder)
                _check_launching(request, setup, launching)
                if launching.searching:
                    plan.data.setdefault(setup.feed.unsplit_fingerprint, setup)
                if kind not in tried:
                    task = prepare_task(setup, fresh=not folder.has_progress)
                    plan.higher_is_better = bool(task.higher_is_better)
                    if launching.sweeper != "grid":
                        plan.validation.add(identify_samples(task.evaluation(setup.feed, "val"))[0].digest)
                        check_same_validation(plan.validation)
            except OtherTask:
                raise
            except UserError as error:
                job = " ".join(word for word in request.overrides if override_key(word) in request.swept)
                where = f"In the job {job}: " if job else ""
                raise UserError(f"No job was started. {where}{error}") from None
            except (Exception, SystemExit):
                pass  # A fault in the user's code fails its own job, which logs the traceback.
            finally:
                plan.folders.append(folder)
            tried.add(kind)
    return plan


def check_same_validation(digests: Collection[str]) -> None:
    if len(digests) > 1:
        raise UserError(
            "The jobs have different validation images, so their scores cannot pick a winner. Vary no "
            "setting that changes those, or name them with split=ids. A plain sweep can vary anything."
        )


def _check_launching(request: Request, setup: Setup, launching: Launching) -> None:
    if launching.sweeper != "grid" and not setup.feed.data.counts["val"]:
        raise UserError("A search needs validation images: it must not choose by the test score.")
    if (launching.pooled or launching.remote) and (reason := find_unstorable(request.code)):
        raise UserError(f"This launcher runs jobs in other processes, and {reason}")


def find_unstorable(code: Snapshot) -> str | None:
    """Why no other process could rebuild this code, if that is so."""
    return next(filter(None, (why_unwritable(source.text) for source in code.files.values())), None)
