"""Running the candidates that fit the time, and ending with the best run or an ensemble.

search.json holds each job before it starts, and the seconds that all commands have spent. A repeated command
therefore goes on with the job that was cut short, and with whatever time is left.
"""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
from omegaconf import DictConfig

from visionrig.config.composition import choices_of
from visionrig.config.overrides import override_key
from visionrig.config.request import Request, compose
from visionrig.config.stored import read_config
from visionrig.config.tree import plain
from visionrig.errors import PRUNED, UserError
from visionrig.inference.ensemble import check_alike
from visionrig.inference.joint_scoring import evaluate_jointly
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.runs.folder import RunFolder
from visionrig.runs.outputs import read_outputs
from visionrig.runs.records import Record
from visionrig.runs.scores import figure
from visionrig.sweeps.auto.candidates import Candidate, Job, read_settings
from visionrig.sweeps.auto.choosing import MOST_MEMBERS, Merit, find_members, rank, try_ensemble
from visionrig.sweeps.auto.timing import TIMING_FILE, Clock, Timing, time_model
from visionrig.sweeps.folder import RunJobs, SweepFolder
from visionrig.sweeps.grid import Grid
from visionrig.system.console import log
from visionrig.system.signals import Stop, never

AT_ONCE = 4  # the most jobs in a round
_FILE = "search.json"
_PLANNED = 0.97  # of the time. The rest is for the report, and for jobs that take longer than was thought.
_LEAST_PACE, _MOST_PACE = 0.7, 3.0


class Progress(Record):
    jobs: Sequence[Job] = ()
    spent: float = 0
    overhead: float = 0  # as in `Clock`
    pace: float = 1  # the time that jobs have taken, for each second that was estimated
    deadline: float | None = None  # on the wall clock, for the jobs that are running


def _read_progress(sweep: SweepFolder) -> Progress:
    return Progress.read(sweep.path / _FILE) if (sweep.path / _FILE).exists() else Progress()


def stop_at_deadline(sweep: SweepFolder) -> Stop:
    deadline = _read_progress(sweep).deadline
    return (lambda: PRUNED if time.time() > deadline else 0) if deadline else never


def time_first_job(sweep: SweepFolder, folder: RunFolder) -> None:
    """A job calls this, because only it is sure to be where the jobs run."""
    if _read_progress(sweep).deadline is None and not (folder.path / TIMING_FILE).exists():
        time_model(folder).write(folder.path / TIMING_FILE)


class AutoSearch:
    def __init__(self, sweep: SweepFolder, grid: Grid, config: DictConfig, began: float) -> None:
        """`began` is on `time.monotonic`."""
        if grid.swept:
            raise UserError(
                f"search=auto chooses its own jobs, so {grid.swept[0]} cannot have several values."
            )
        self._sweep = sweep
        self._grid = grid
        self.at_once = 1  # jobs
        self.check: Callable[[Request], object] = lambda request: None  # It may refuse one before it starts.
        self._seconds, candidates = read_settings(plain(config.search))
        model = choices_of(config.hydra)["model"]
        given = list(map(override_key, grid.overrides))
        self._candidates = {
            name: candidate
            for name, candidate in candidates.items()
            if candidate.suits(model) and not candidate.contradicts(given)
        }
        keys = {key for candidate in self._candidates.values() for key in candidate.keys}
        self.swept = sorted(keys - {"init_from"})
        self._progress = _read_progress(sweep)
        self._began = began - self._progress.spent

    def run(self, run_jobs: RunJobs) -> None:
        try:
            self._run_first(run_jobs)
            if not self._finished:
                return
            self._run_round(run_jobs, list(filter(self._is_cut_short, self._progress.jobs)))
            while jobs := self._plan_round():
                self._save(jobs=[*self._progress.jobs, *jobs])
                self._run_round(run_jobs, jobs)
            self._choose()
        finally:
            self._save(deadline=None)

    @property
    def _left(self) -> float:
        return _PLANNED * self._seconds - (time.monotonic() - self._began)

    @property
    def _finished(self) -> list[Job]:
        """A candidate may turn out to be an earlier job again, which then counts once."""
        by_folder: dict[str, Job] = {}
        for job in self._progress.jobs:
            if job.folder and self._folder(job).is_completed:
                by_folder.setdefault(job.folder, job)
        return list(by_folder.values())

    def _is_cut_short(self, job: Job) -> bool:
        status = self._folder(job).result().status if job.folder and self._folder(job).exists else None
        return job.candidate in self._candidates and status not in ("completed", "diverged")

    def _folder(self, job: Job) -> RunFolder:
        return RunFolder(self._sweep.path / str(job.folder))

    def _save(self, **changes: object) -> None:
        self._progress = self._progress.updated(spent=round(time.monotonic() - self._began, 1), **changes)
        self._progress.write(self._sweep.path / _FILE)

    def _run_first(self, run_jobs: RunJobs) -> None:
        """It has no deadline, because a search must end with a model."""
        self._save(deadline=None)
        start = time.monotonic()
        (folder,) = run_jobs([self._grid.overrides])
        if not folder.is_completed:
            self._save(jobs=[])
            return
        result = folder.result()
        if [job.folder for job in self._progress.jobs[:1]] != [folder.path.name]:
            if self._progress.jobs:
                log.info("The first job is another than before, so the search starts anew.")
                self._began = start
                self._write_choice([], "")
            overhead = time.monotonic() - start - result.seconds["train"] - result.seconds["conclude"]
            self._save(jobs=[Job(folder=folder.path.name)], overhead=max(1.0, overhead), pace=1)
        timing = Timing.read(folder.path / TIMING_FILE)
        self._clock = Clock(result, read_config(folder), timing, self._progress.overhead)
        self._predicts_again = not read_outputs(folder)

    def _plan_round(self) -> list[Job]:
        best_folder = rank(list(map(self._folder, self._finished)))[0].folder
        best = next(job for job in self._finished if self._folder(job) == best_folder)
        jobs: list[Job] = []
        for name, candidate in list(self._candidates.items()):
            earlier = [*self._progress.jobs, *jobs]
            has_run = sum(job.candidate == name for job in earlier) >= max(1, candidate.seeds)
            if has_run or len(jobs) == self.at_once:
                continue
            job = self._fit_to_time(candidate, candidate.make_job(name, best, earlier))
            if job and all(job.experiment != other.experiment for other in earlier) and self._composes(job):
                jobs.append(job)
        return jobs

    def _fit_to_time(self, candidate: Candidate, job: Job) -> Job | None:
        """At the greatest of its lengths that fits, if any does."""
        shortest = job.length if candidate.length == 1 else np.min(candidate.length)
        lengths = (round(length, 2) for length in np.linspace(job.length, shortest, 26).tolist())
        for length in dict.fromkeys(lengths):
            job = job.updated(length=length)
            if self._estimate(job) + self._reserve([job]) <= self._left:
                return job
        return None

    def _estimate(self, job: Job) -> float:
        has_features = any((done.settings, done.size) == (job.settings, job.size) for done in self._finished)
        return self._progress.pace * self._clock.estimate(job, has_features)

    def _reserve(self, more: Sequence[Job]) -> float:
        """The time that trying an ensemble will take."""
        images = self._clock.first.counts["val"] * self._predicts_again
        times = [job.cost + self._clock.answering(job, images) for job in (*self._finished, *more)]
        members = 1 if self._clock.first.monitor.metric == "top1" else MOST_MEMBERS
        return sum(sorted(times)[-members:])

    def _list_overrides(self, job: Job) -> list[str]:
        own = job.list_overrides(self._clock.config, self._sweep.path)
        keys = set(map(override_key, own))
        return [*(override for override in self._grid.overrides if override_key(override) not in keys), *own]

    def _composes(self, job: Job) -> bool:
        try:
            self.check(compose(self._list_overrides(job), self._grid.config_dirs)[0])
        except UserError as error:
            log.warning(f"The candidate {job.candidate} is left out: {error}")
            del self._candidates[job.candidate]
            return False
        return True

    def _run_round(self, run_jobs: RunJobs, jobs: Sequence[Job]) -> None:
        allowed = self._left - self._reserve(jobs) + (1 - _PLANNED) * self._seconds
        if not jobs or allowed <= 0:
            return
        estimates = list(map(self._estimate, jobs))
        for job, estimate in zip(jobs, estimates, strict=True):
            log.info(
                f"search: {job.candidate} should take {estimate:.0f} of the {self._left:.0f} s that are left"
            )
        self._save(deadline=time.time() + allowed)
        start = time.monotonic()
        folders = run_jobs(list(map(self._list_overrides, jobs)))
        named = [job.updated(folder=folder.path.name) for job, folder in zip(jobs, folders, strict=True)]
        pace = self._progress.pace
        if all(folder.is_completed for folder in folders) and not any(job.folder for job in jobs):
            pace *= math.sqrt((time.monotonic() - start) / max(estimates))
        self._save(
            jobs=[named[jobs.index(job)] if job in jobs else job for job in self._progress.jobs],
            pace=float(np.clip(pace, _LEAST_PACE, _MOST_PACE)),
        )

    def _choose(self) -> None:
        members = find_members(rank(list(map(self._folder, self._finished))))
        best = members[0].folder
        self._announce([best], best.result().metrics)
        if len(members) < 2:
            return
        try:
            check_alike([StoredRun.open(best.path, trust_code=True)])
            joint, is_clear = try_ensemble(members, Merit.of(self._folder(self._finished[0])))
        except UserError as error:
            log.info(f"search: no ensemble is tried. {error}")
            return
        if is_clear:
            chosen = [member.folder for member in members]
            self._announce(chosen, {self._clock.first.monitor.key: joint} | self._score_test(chosen))

    def _announce(self, chosen: Sequence[RunFolder], scores: dict[str, float]) -> None:
        first = self._clock.first
        names = {job.folder: job.candidate for job in self._finished}
        listed = ", ".join(f"{names[folder.path.name]} ({folder.path.name})" for folder in chosen)
        keys = (key for key in (first.monitor.key, f"test/{first.monitor.metric}") if key in scores)
        is_default = [folder.path.name for folder in chosen] == [self._finished[0].folder]
        figures = []
        for key in keys:
            rival = "" if is_default else f", and the default's {figure(first.metrics[key])}"
            figures.append(f"Its {key} is {figure(scores[key])}{rival}.")
        choice = f"The search has chosen {'the ensemble of ' if chosen[1:] else ''}{listed}."
        self._write_choice([folder.path.name for folder in chosen], " ".join([choice, *figures]))

    def _write_choice(self, chosen: Sequence[str], choice: str) -> None:
        self._sweep.read().updated(chosen=chosen, choice=choice).write(self._sweep.path / "sweep.json")

    def _score_test(self, chosen: Sequence[RunFolder]) -> dict[str, float]:
        """Once the choice is made, and only if that takes no time."""
        if self._predicts_again or not self._clock.first.counts.get("test"):
            return {}
        runs = [StoredRun.open(folder.path, trust_code=True) for folder in chosen]
        return evaluate_jointly(runs, (), parts=["test"])
