"""Trying every job's config before the first job trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from visionrig.build.setup import Setup, resolve
from visionrig.checks.settings import require_extras, validate
from visionrig.config.identity import digest, identity
from visionrig.config.overrides import override_key
from visionrig.config.request import Request
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.lifecycle.changes import choose_folder, refuse_changes
from visionrig.lifecycle.start import prepare_task, with_earlier_choices
from visionrig.own_code.definitions import why_unwritable
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.launching import Launching
from visionrig.system.console import console_log, progress_bar


@dataclass
class Plan:
    folders: list[RunFolder] = field(default_factory=list)  # one for each request
    higher_is_better: bool = True
    data: dict[str, Setup] = field(default_factory=dict)  # for a search, a job by the fingerprint of its data


def preflight(requests: Sequence[Request], sweep: SweepFolder, launching: Launching) -> Plan:
    """Raise the first mistake, with its job.

    This also downloads data and weights once, here, where a cluster has its network.
    """
    tried, plan = set(), Plan()
    with console_log(muted=True), progress_bar("Checking the jobs", len(requests)) as advance:
        for request in requests:
            advance(1)
            folder = sweep.job(request)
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
                    plan.higher_is_better = bool(
                        prepare_task(setup, fresh=not folder.has_progress).higher_is_better
                    )
            except UserError as error:
                job = " ".join(each for each in request.overrides if override_key(each) in request.swept)
                raise UserError(
                    f"No job was started. {f'In the job {job}: ' if job else ''}{error}"
                ) from None
            except (Exception, SystemExit):
                pass  # A fault in the user's code fails its own job, which logs the traceback.
            finally:
                plan.folders.append(folder)
            tried.add(kind)
    return plan


def _check_launching(request: Request, setup: Setup, launching: Launching) -> None:
    if launching.sweeper != "grid" and not setup.feed.data.counts["val"]:
        raise UserError("A search needs validation images: it must not choose by the test score.")
    if (launching.pooled or launching.remote) and (reason := why_bound_to_process(request)):
        raise UserError(f"This launcher runs jobs in other processes, and {reason}")


def why_bound_to_process(request: Request) -> str | None:
    return next(filter(None, (why_unwritable(each.text) for each in request.code.files.values())), None)
