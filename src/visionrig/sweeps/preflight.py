"""Trying every job's config before the first job trains."""

from collections.abc import Sequence
from dataclasses import replace

from visionrig.assembly import claim
from visionrig.assembly.setup import resolve
from visionrig.assembly.validation import validate
from visionrig.config.compose import Request
from visionrig.config.settings import identity, settings
from visionrig.console import progress_bar, speaking
from visionrig.errors import UserError
from visionrig.runs.folder import override_key
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.launching import Launching


def preflight(requests: Sequence[Request], sweep: SweepFolder, launching: Launching) -> bool:
    """Raise the first mistake, with its job. Returns whether a higher score is better.

    This also downloads data and weights once, here, where a cluster has its network.
    """
    tried, higher_is_better = set(), True
    with speaking(muted=True), progress_bar("Checking the jobs", len(requests)) as advance:
        for request in requests:
            advance(1)
            folder, kind = sweep.job(request), identity({**settings(request.config), "seed": None})
            try:
                if kind in tried and not folder.has_progress:
                    validate(request.config)
                    continue
                setup = resolve(
                    replace(claim.as_before(request, folder), device="cpu" if launching.remote else None)
                )
                if folder.has_progress:
                    claim.refuse_changes(setup, folder)
                if launching.searching and not setup.feed.data.counts["val"]:
                    raise UserError("A search needs validation images: it must not choose by the test score.")
                if kind not in tried:
                    higher_is_better = setup.task(fresh=not folder.has_progress).higher_is_better
            except UserError as error:
                job = " ".join(each for each in request.overrides if override_key(each) in request.swept)
                raise UserError(
                    f"No job was started. {f'In the job {job}: ' if job else ''}{error}"
                ) from None
            except (Exception, SystemExit):
                pass  # a fault in the user's own code fails its own job, which logs the traceback
            tried.add(kind)
    return higher_is_better
