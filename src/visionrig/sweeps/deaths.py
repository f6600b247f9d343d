"""Recording the failure of a job whose process could not do so itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from hydra.core.utils import JobReturn, JobStatus

from visionrig.errors import UserError
from visionrig.lifecycle.failure import record_job_failure
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import Provenance
from visionrig.system.console import log


def record_death(folder: RunFolder, provenance: Provenance, *, cause: str) -> None:
    log.warning(f"{folder.path.name} failed: {cause}")
    record_job_failure(folder, provenance, UserError(cause))


@contextmanager
def outlasting_killed_jobs() -> Iterator[None]:
    """Hydra's submitit launcher would give up at the first killed job, while the others are still queued."""
    if not find_spec("submitit"):
        yield
        return
    import submitit

    job: Any = submitit.Job
    results = job.results

    def results_or_nan(self: Any) -> list[Any]:
        try:
            return results(self)
        except submitit.core.utils.UncompletedJobError:
            log.warning(f"Job {self.job_id} ended without a result. See {self.paths.stderr}.")
            lost = JobReturn(status=JobStatus.COMPLETED)
            lost.return_value = float("nan")
            return [lost]

    job.results = results_or_nan
    try:
        yield
    finally:
        job.results = results
