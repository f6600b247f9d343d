"""Launching some jobs and finding their folders, for a sweep that chooses its next jobs by the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from visionrig.config.request import Request, compose
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted, UserError
from visionrig.lifecycle.changes import choose_folder
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.deaths import record_death
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.hydra_app import LaunchJobs
from visionrig.sweeps.launching import Launching
from visionrig.system.console import log

RunJobs = Callable[[list[list[str]]], list[RunFolder]]  # runs these jobs, and gives each one's folder


@dataclass
class Rounds:
    sweep: SweepFolder
    config_dirs: Sequence[str]
    launching: Launching
    folders: list[RunFolder] = field(default_factory=list)  # of all jobs so far
    _scored: set[str] = field(default_factory=set)  # a digest for each validation part among them

    def through(self, launch: LaunchJobs) -> RunJobs:
        return partial(self._run, launch)

    def _run(self, launch: LaunchJobs, jobs: list[list[str]]) -> list[RunFolder]:
        requests = list(map(self._request, jobs))
        firsts = list(map(self.sweep.job, requests))
        # A search may draw the same values twice.
        launch(list(dict(zip(firsts, jobs, strict=True)).values()))
        if number := self.sweep.stop_request():
            raise Interrupted(number)
        folders = list(map(_folder_used, requests, firsts))
        record_lost_jobs(requests, folders)
        self.folders += folders
        self._warn_of_other_images(folders)
        return folders

    def _warn_of_other_images(self, folders: Sequence[RunFolder]) -> None:
        before = len(self._scored)
        results = (each.result() for each in folders if each.exists)
        self._scored |= {result.scored["val"].digest for result in results if "val" in result.scored}
        if before <= 1 < len(self._scored):
            log.warning(
                "These jobs have different validation images, so their scores cannot be compared fairly. "
                "Vary no setting that changes those, or give the set a validation part of its own."
            )

    def _request(self, job: list[str]) -> Request:
        request, _ = compose(job, self.config_dirs, self.sweep.code())
        return replace(request, swept=self.sweep.swept(), device="cpu" if self.launching.remote else None)


def _folder_used(request: Request, first: RunFolder) -> RunFolder:
    try:
        return choose_folder(request, first, Ranks())[1]
    except UserError:  # The job has met the same error, and has logged it.
        return first


def record_lost_jobs(requests: Sequence[Request], folders: Sequence[RunFolder]) -> None:
    """Of jobs whose launcher has returned, those that never ended by themselves."""
    for request, folder in zip(requests, folders, strict=True):
        if not folder.exists or folder.result().status in ("running", "interrupted"):
            cause = "It was killed, perhaps by the scheduler for its memory or its time."
            record_death(folder, request.provenance(), cause=cause)
