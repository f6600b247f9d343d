"""A whole sweep: check its jobs, let Hydra launch them, and report however that ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import DictConfig

from visionrig.checks.settings import check_processes
from visionrig.config.identity import varied_incidentally
from visionrig.config.overrides import override_key, quoted
from visionrig.config.request import Request, compose
from visionrig.distributed.ranks import Ranks
from visionrig.errors import Interrupted, UserError, shell_word
from visionrig.own_code.importing import Importer
from visionrig.own_code.snapshot import Snapshot
from visionrig.reports.collect import collect
from visionrig.reports.report import report
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.deaths import outlasting_killed_jobs
from visionrig.sweeps.folder import SweepFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.hydra_app import LaunchJobs, Steering, jobs_apart
from visionrig.sweeps.launching import Launching
from visionrig.sweeps.preflight import Plan, preflight, why_bound_to_process
from visionrig.sweeps.race import Race
from visionrig.sweeps.rounds import Rounds, record_lost_jobs
from visionrig.sweeps.slots import jobs_at_once
from visionrig.sweeps.study import choose_study
from visionrig.sweeps.sweepers import RaceSettings, SearchSettings, sweeper_settings
from visionrig.system.console import log, progress_bar
from visionrig.system.signals import stop_requests


@dataclass(frozen=True)
class Outcome:
    path: Path
    completed: list[RunFolder]  # of the command's jobs; for a search, of all its trials so far
    failure: str | None  # says how many are not


def multirun(
    config: DictConfig,
    grid: Grid,
    jobs: Sequence[Sequence[str]],
    config_dirs: Sequence[str],
    launch: Callable[[list[str], Steering], None],
) -> Outcome:
    """`jobs` are those to check. `launch` runs Hydra's multirun with further overrides."""
    sweep = SweepFolder(Path(config.hydra.sweep.dir).expanduser().absolute())
    launching = Launching.of(config.hydra)
    _check(config, grid, launching)
    race = Race(grid, sweeper_settings(RaceSettings, config.hydra)) if launching.sweeper == "race" else None
    requests = _requests(grid, jobs, config_dirs)
    code = Snapshot({file: source for each in requests for file, source in each.code.files.items()})
    with sweep.claimed(), Importer(code).active():
        launching = _with_jobs_at_once(launching, config, requests)
        plan = preflight(requests, sweep, launching)
        decided = _begin(sweep, config, grid, requests[0], code, plan, launching)
        rounds = Rounds(sweep, config_dirs, launching)

        def steer(launch_jobs: LaunchJobs, config: DictConfig) -> None:
            if race:
                race.run(rounds.through(launch_jobs), sweep.path)
            else:
                from visionrig.sweeps.search import search

                search(
                    config,
                    sweeper_settings(SearchSettings, config.hydra),
                    grid,
                    rounds.through(launch_jobs),
                    sweep.path,
                )

        what = (
            "A search"
            if launching.searching
            else f"A {'race of at most' if race else 'sweep of'} {len(jobs):,} jobs"
        )
        log.info(f"{what} in {sweep.path}")
        try:
            with _in_this_process(requests), _relaying_signals(sweep, launching):
                launch(decided, steer)
            if launching.sweeper == "grid" and launching.remote:
                record_lost_jobs(requests, plan.folders)
        except KeyboardInterrupt:
            again = "" if config.name is not None else f" with hydra.sweep.dir={shell_word(sweep.path)}"
            log.info(f"To go on with the whole sweep, repeat the command{again}")
            raise
        finally:
            report(collect([sweep.path]), sweep.path)
    return _outcome(sweep, launching, plan.folders if launching.sweeper == "grid" else rounds.folders)


def _check(config: DictConfig, grid: Grid, launching: Launching) -> None:
    if Ranks.of_torchrun().world > 1:
        raise UserError("torchrun starts one run, not a sweep. In a sweep, give each job trainer.devices=N.")
    if unused := {"hydra.sweep.subdir", "hydra.run.dir"} & {override_key(each) for each in grid.first}:
        raise UserError(f"{min(unused)} has no effect: jobs name their own folders, in hydra.sweep.dir.")
    if grid.continuous and not launching.searching:
        raise UserError("An interval(…) has no list of values to sweep. Add search=optuna, or use range(…).")
    if launching.sweeper == "optuna":
        sweeper_settings(SearchSettings, config.hydra)


def _requests(grid: Grid, jobs: Sequence[Sequence[str]], config_dirs: Sequence[str]) -> list[Request]:
    requests = []
    with progress_bar("Composing the jobs", len(jobs)) as advance:
        for job in jobs:
            requests.append(compose(job, config_dirs)[0])
            advance(1)
    swept = list(dict.fromkeys([*grid.swept, *varied_incidentally(each.settings for each in requests)]))
    return [replace(each, swept=swept) for each in requests]


def _with_jobs_at_once(launching: Launching, config: DictConfig, requests: Sequence[Request]) -> Launching:
    if not (wanted := requests[0].config.launcher.jobs):
        return launching
    sweeper = config.hydra.sweeper
    most = min(sweeper.n_jobs, sweeper.n_trials) if "n_trials" in sweeper else len(requests)
    jobs = jobs_at_once(wanted, requests, most)
    check_processes("launcher.jobs", jobs, 32)
    return replace(launching, jobs=jobs)


def _begin(
    sweep: SweepFolder,
    config: DictConfig,
    grid: Grid,
    first: Request,
    code: Snapshot,
    plan: Plan,
    launching: Launching,
) -> list[str]:
    """Write down what the jobs share, and return the overrides for what Hydra could not have known."""
    sweeper, studies = config.hydra.sweeper, sweep.studies()
    # The folder is named here once; each job would otherwise read the clock for itself.
    decided = {"hydra.sweep.dir": quoted(str(sweep.path))}
    if first.config.launcher.jobs:
        decided["hydra.launcher.n_jobs"] = str(launching.jobs)
    if "direction" in sweeper:
        decided["hydra.sweeper.direction"] = "maximize" if plan.higher_is_better else "minimize"
    if "study_name" in sweeper:
        studies = choose_study(
            sweep, code, plan, first.config.on_change, str(sweeper.study_name or "visionrig")
        )
        decided["hydra.sweeper.study_name"] = quoted([*studies.values()][-1])
    sweep.begin(first.swept, code, studies, len(plan.folders) if launching.sweeper == "grid" else None)
    given = {override_key(each) for each in grid.fixed} - {"hydra.sweep.dir", "hydra.sweeper.study_name"}
    return [f"{key}={value}" for key, value in decided.items() if key not in given]


@contextmanager
def _in_this_process(requests: Sequence[Request]) -> Iterator[None]:
    """Code that no other process could rebuild has to run here."""
    if reason := next(filter(None, map(why_bound_to_process, requests)), None):
        log.warning(f"The jobs run in this process, so a crash of one would end the sweep: {reason}")
    with jobs_apart(None) if reason else nullcontext():
        yield


@contextmanager
def _relaying_signals(sweep: SweepFolder, launching: Launching) -> Iterator[None]:
    """Jobs run in other processes, so a signal to this one must reach them, and wait for them."""
    with (
        stop_requests(sweep.ask_to_stop) as stop,
        outlasting_killed_jobs() if launching.remote else nullcontext(),
    ):
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            is_launchers = (launching.pooled or launching.remote) and not isinstance(
                error, UserError | KeyboardInterrupt
            )
            if not stop() and is_launchers:
                cause = str(error).strip().partition("\n")[0]
                raise UserError(f"The launcher failed: {type(error).__name__}: {cause}") from None
            if not stop():
                raise
        if stop():
            raise Interrupted(stop())


def _outcome(sweep: SweepFolder, launching: Launching, launched: Sequence[RunFolder]) -> Outcome:
    folders = list(dict.fromkeys(sweep.jobs() if launching.searching else launched))
    completed, failure = [each for each in folders if each.is_completed], None
    if launching.searching and not completed:
        failure = "No trial of the search has a result. Each one's train.log says why."
    elif len(completed) < len(folders) and not launching.searching:
        failure = (
            f"{len(folders) - len(completed):,} of {len(folders):,} jobs have no result. Each one's "
            "train.log says why. (A job whose YAML file was edited while it waited ran as another job.)"
        )
    return Outcome(sweep.path, completed, failure)
