"""A whole sweep: check its jobs, let Hydra launch them, and report however that ends."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from visionrig.checks.settings import check_processes
from visionrig.config.overrides import override_key, quote
from visionrig.config.passwords import hiding_overrides
from visionrig.config.request import Request, compose
from visionrig.config.tree import literal, plain
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted, UserError, shell_word
from visionrig.lifecycle.changes import choose_folder
from visionrig.own_code.importing import Importer
from visionrig.own_code.snapshot import Snapshot
from visionrig.reports.report import write_report
from visionrig.reports.runs import collect
from visionrig.runs.folder import RunFolder
from visionrig.sweeps import preflight
from visionrig.sweeps.auto.search import AT_ONCE, AutoSearch
from visionrig.sweeps.folder import SweepFolder, SweepRecord
from visionrig.sweeps.folds import write_out_of_fold
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.launch import Launching
from visionrig.sweeps.launch.hydra_app import job_process, outlasting_killed_jobs, record_death, steering
from visionrig.sweeps.launch.slots import count_parallel_jobs
from visionrig.sweeps.race import Race
from visionrig.system.console import log
from visionrig.system.signals import stop_requests

if TYPE_CHECKING:
    from visionrig.sweeps.search.study import Search


@dataclass(frozen=True)
class Outcome:
    path: Path
    completed: list[RunFolder]  # of the command's jobs; for a search, of all its trials so far
    failure: str | None  # says how many are not


class Multirun:
    def __init__(self, config: DictConfig, grid: Grid, launching: Launching, began: float) -> None:
        self.began = began
        self.config = config
        self.grid = grid
        self.launching = launching
        self.sweep = SweepFolder(Path(config.hydra.sweep.dir).expanduser().absolute())
        self._folders: list[RunFolder] = []  # of the jobs that a race or a search has launched
        self._launched = 0  # Hydra numbers the jobs from here on.
        self._validation_digests: set[str] = set()

    def run(self, jobs: Sequence[Sequence[str]], launch: Callable[..., None]) -> Outcome:
        """`jobs` are those to check. `launch` runs Hydra's multirun with further overrides."""
        preflight.check_command(self.grid, self.launching)
        sweeper = self.launching.sweeper
        race = Race(self.sweep, self.grid, self.config.hydra) if sweeper == "race" else None
        search = self._make_search() if sweeper == "optuna" else None
        auto = AutoSearch(self.sweep, self.grid, self.config, self.began) if sweeper == "auto" else None
        is_grid = sweeper == "grid"
        requests = preflight.compose_jobs(self.grid, jobs)
        code = Snapshot({file: source for request in requests for file, source in request.code.files.items()})
        with self.sweep.claimed(), Importer(code).active():
            decided = [*self._pin_settings(), *self._share_machine(requests)]
            plan = preflight.check_jobs(requests, code, self.sweep, self.launching)
            if auto:  # Its earlier choice holds until it has made another.
                record = self.sweep.read().updated(swept=auto.swept, planned=None)
                self._equip(auto, code)
            else:
                studies = search.choose_study(plan) if search else self.sweep.read().studies
                planned = len(jobs) if is_grid else None
                record = SweepRecord(swept=requests[0].swept, studies=studies, planned=planned)
            self.sweep.begin(record, code)
            size = f"A {'race of at most' if race else 'sweep of'} {len(jobs):,} jobs"
            log.info(f"{'A search' if self.launching.searching else size} in {self.sweep.path}")
            try:
                with self._directing_jobs(race or search or auto, code), self._relaying_signals():
                    launch(*decided)
                if is_grid and self.launching.remote:
                    _record_lost_jobs(requests, plan.folders)
            except KeyboardInterrupt:
                is_named = self.config.name is not None
                where = "" if is_named else f" with hydra.sweep.dir={shell_word(self.sweep.path)}"
                log.info(f"To go on with the whole sweep, repeat the command{where}")
                raise
            finally:
                write_report(collect([self.sweep.path]), self.sweep.path)
            if "split.fold" in self.grid.swept and is_grid:
                write_out_of_fold(self.sweep)
        return self._conclude(plan.folders if is_grid else self._folders)

    def _pin_settings(self) -> list[str]:
        """Overrides that hide passwords, and name the folder once. Each job would read the clock anew."""
        tree = plain(self.config) | {"hydra": {"sweeper": plain(self.config.hydra.sweeper)}}
        return [f"hydra.sweep.dir={quote(str(self.sweep.path))}", *hiding_overrides(tree)]

    def _equip(self, auto: AutoSearch, code: Snapshot) -> None:
        """A cluster's nodes may have no network, so each candidate's weights are fetched here."""
        auto.at_once = AT_ONCE if self.launching.remote else self.launching.jobs
        if self.launching.remote:
            auto.check = lambda request: preflight.check_jobs([request], code, self.sweep, self.launching)

    def _make_search(self) -> "Search":
        from visionrig.sweeps.search.study import Search  # It needs Optuna, which is an extra.

        self.config.hydra.sweep.dir = literal(str(self.sweep.path))  # The study's address refers to it.
        return Search(self.sweep, self.grid, self.config.hydra)

    def _share_machine(self, requests: Sequence[Request]) -> list[str]:
        """Decide how many jobs run at once, and return the override that tells Hydra so."""
        wanted = requests[0].config.launcher.jobs
        if not wanted:
            return []
        sweeper = self.config.hydra.sweeper
        most = min(sweeper.n_jobs, sweeper.n_trials) if "n_trials" in sweeper else len(requests)
        most = AT_ONCE if self.launching.sweeper == "auto" else most
        jobs = count_parallel_jobs(wanted, requests, most)
        check_processes("launcher.jobs", jobs, 32)
        self.launching = replace(self.launching, jobs=jobs)
        is_given = "hydra.launcher.n_jobs" in map(override_key, self.grid.fixed)
        return [] if is_given else [f"hydra.launcher.n_jobs={jobs}"]

    @contextmanager
    def _directing_jobs(
        self, strategy: "Race | Search | AutoSearch | None", code: Snapshot
    ) -> Iterator[None]:
        """Tell the code that Hydra calls back who chooses the jobs, and in which process they run."""
        with ExitStack() as stack:
            if strategy:
                token = steering.set(lambda launcher: strategy.run(partial(self._run_round, launcher)))
                stack.callback(steering.reset, token)
            if reason := preflight.find_unstorable(code):
                log.warning(f"The jobs run in this process, so a crash of one would end the sweep: {reason}")
                stack.callback(job_process.reset, job_process.set(None))
            if "submitit" in self.config.hydra.launcher._target_:
                stack.enter_context(outlasting_killed_jobs())
            yield

    @contextmanager
    def _relaying_signals(self) -> Iterator[None]:
        """Jobs run in other processes, so a signal to this one must reach them, and wait for them."""
        with stop_requests(self.sweep.ask_to_stop) as stop:
            try:
                yield
            except (Exception, KeyboardInterrupt) as error:
                if not stop():
                    has_launcher = self.launching.pooled or self.launching.remote
                    if not has_launcher or isinstance(error, UserError | KeyboardInterrupt):
                        raise
                    cause = str(error).strip().partition("\n")[0]
                    raise UserError(f"The launcher failed: {type(error).__name__}: {cause}") from None
            if stop():
                raise Interrupted(stop())

    def _run_round(self, launcher: Launcher, jobs: Sequence[Sequence[str]]) -> list[RunFolder]:
        """Run some jobs of a race or a search, and return each one's folder."""
        code = self.sweep.read_code()
        swept = self.sweep.read().swept
        device = "cpu" if self.launching.remote else None
        composed = (compose(job, self.grid.config_dirs, code)[0] for job in jobs)
        requests = [replace(request, swept=swept, device=device) for request in composed]
        folders = list(map(self.sweep.find_job, requests))
        # A search may draw the same values twice. Hydra itself gives each job the sweep's `hydra` overrides.
        distinct = dict(zip(folders, jobs, strict=True)).values()
        commands = [[word for word in job if not re.match(r"[+~]*hydra[./]", word)] for job in distinct]
        for outcome in launcher.launch(commands, initial_job_idx=self._launched):
            _ = outcome.return_value  # This raises any error that the job has not recorded as its own.
        self._launched += len(commands)
        self.sweep.raise_if_stopped()
        for number, request in enumerate(requests):
            with suppress(UserError):  # The job has met the same error, and has logged it.
                _, folders[number] = choose_folder(request, folders[number], Ranks())
        _record_lost_jobs(requests, folders)
        self._folders += folders
        parts = (folder.result().scored.get("val") for folder in folders if folder.exists)
        self._validation_digests |= {part.digest for part in parts if part}
        preflight.check_same_validation(self._validation_digests)  # A search draws what was never tried.
        return folders

    def _conclude(self, launched: Sequence[RunFolder]) -> Outcome:
        if self.launching.searching:
            completed = self.sweep.list_completed()
            failure = "No trial of the search has a result. Each one's train.log says why."
            return Outcome(self.sweep.path, completed, None if completed else failure)
        folders = list(dict.fromkeys(launched))
        completed = [folder for folder in folders if folder.is_completed]
        missing = len(folders) - len(completed)
        failure = f"{missing:,} of {len(folders):,} jobs have no result. Each one's train.log says why."
        if not all(folder.exists for folder in folders):
            failure += " (A job whose YAML file was edited while it waited ran as another job.)"
        return Outcome(self.sweep.path, completed, failure if missing else None)


def _record_lost_jobs(requests: Sequence[Request], folders: Sequence[RunFolder]) -> None:
    """Of jobs whose launcher has returned, mark those that never ended by themselves."""
    for request, folder in zip(requests, folders, strict=True):
        if not folder.exists or folder.result().status in ("running", "interrupted"):
            cause = "It was killed, perhaps by the scheduler for its memory or its time."
            record_death(folder, request.provenance(), cause=cause)
