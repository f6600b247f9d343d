"""A search with Optuna: ask it for values, run them as jobs, and tell it how they scored."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import optuna
import yaml
from omegaconf import DictConfig
from optuna.samplers import BaseSampler, GridSampler
from optuna.trial import FrozenTrial, TrialState

from visionrig.config.component import Component
from visionrig.errors import UserError
from visionrig.private_apis import import_object, running_trial
from visionrig.runs.folder import RunFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.rounds import RunJobs
from visionrig.sweeps.spaces import Space, grid_values, space_of
from visionrig.sweeps.study_storage import open_storage
from visionrig.sweeps.sweepers import SearchSettings
from visionrig.system.console import log
from visionrig.system.storage import write_text

_OWNER = "visionrig sweep"  # A study in a shared database may have running trials of other sweeps.


def search(config: DictConfig, settings: SearchSettings, grid: Grid, run_jobs: RunJobs, sweep: Path) -> None:
    space = space_of(grid, settings.search_space or {})
    with _opened(settings, space, grid) as study:
        waiting, left = _interrupted(study, space, settings, sweep), settings.n_trials
        if isinstance(study.sampler, GridSampler):
            left = min(left, math.prod(map(len, grid_values(space, grid).values())))
        while left > 0:
            size = min(left, settings.n_jobs)
            trials, waiting, left = waiting[:size], waiting[size:], left - size
            trials += [_ask(study, space, settings, config, sweep) for _ in range(size - len(trials))]
            jobs = [[*_overrides(each), *grid.fixed] for each in trials]
            states = [_tell(study, *pair) for pair in zip(trials, run_jobs(jobs), strict=True)]
            if (failed := states.count(TrialState.FAIL)) / size > settings.max_failure_rate:
                raise UserError(
                    f"{failed} of the last {size} trials failed, which is more than "
                    f"hydra.sweeper.max_failure_rate={settings.max_failure_rate} allows."
                )
        if study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
            write_text(sweep / "optimization_results.yaml", yaml.safe_dump(best, sort_keys=False))


def _overrides(trial: FrozenTrial) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in trial.params.items()]


@contextmanager
def _opened(settings: SearchSettings, space: Space, grid: Grid) -> Iterator[optuna.Study]:
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage: Any = settings.storage
        if isinstance(storage, str):
            stack.callback((storage := open_storage(storage)).engine.dispose)
        elif storage:
            storage = Component.parse("hydra.sweeper.storage", storage).build()
        direction = settings.direction if isinstance(settings.direction, str) else settings.direction[0]
        name = None if settings.study_name is None else str(settings.study_name)
        study = optuna.create_study(
            storage=storage, study_name=name, direction=direction, load_if_exists=True
        )
        if study.direction.name.lower() != direction:
            raise UserError(
                f"The study was begun to {study.direction.name.lower()} its score, and this search would "
                f"{direction} it. Give the search another name=…"
            )
        study.sampler = _sampler(settings.sampler, space, grid, len(study.get_trials(deepcopy=False)))
        yield study


def _sampler(tree: dict[str, Any], space: Space, grid: Grid, earlier_trials: int) -> BaseSampler:
    given = {
        key: each
        for key, each in tree.items()
        if each is not None and key not in ("_partial_", "n_ehvi_candidates")
    }
    if isinstance(given.get("seed"), int) and not tree.get("_partial_"):
        given["seed"] += earlier_trials  # A search that goes on would otherwise draw its first values again.
    component = Component.parse("hydra.sweeper.sampler", given)
    component.check_arguments(["search_space"])
    return (
        component.build(search_space=grid_values(space, grid)) if tree.get("_partial_") else component.build()
    )


def _interrupted(
    study: optuna.Study, space: Space, settings: SearchSettings, sweep: Path
) -> list[FrozenTrial]:
    """This sweep's trials that never ended. Those of other settings than it now varies are given up."""
    trials = []
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        if trial.user_attrs.get(_OWNER, sweep.name) != sweep.name:
            continue
        if trial.params.keys() == space.keys() or (
            settings.custom_search_space and trial.params.keys() > space.keys()
        ):
            trials.append(trial)
        else:
            study.tell(trial.number, state=TrialState.FAIL)
    if trials:
        log.info(
            f"Going on with {len(trials)} interrupted {'trial' if len(trials) == 1 else 'trials'} first."
        )
    return trials


def _ask(
    study: optuna.Study, space: Space, settings: SearchSettings, config: DictConfig, sweep: Path
) -> FrozenTrial:
    try:
        trial = study.ask(space)
    except ValueError as error:
        raise UserError(
            f"The study cannot go on with these values ({error}). Give the search another name=…"
        ) from None
    trial.set_user_attr(_OWNER, sweep.name)
    if settings.custom_search_space:
        import_object(settings.custom_search_space)(config, trial)
    return study.get_trials(deepcopy=False)[trial.number]


def _tell(study: optuna.Study, trial: FrozenTrial, folder: RunFolder) -> TrialState:
    result = folder.result() if folder.has_started else None
    state, value = TrialState.FAIL, None
    if result and result.status == "completed":
        state, value = TrialState.COMPLETE, result.metrics[result.monitor.key]
    elif result and result.status == "pruned":
        # The sampler ranks such trials by how far they got, and by their scores.
        state, key = TrialState.PRUNED, result.monitor.key
        scores = [row[key] for row in folder.history() if key in row and row["step"] <= result.steps]
        running_trial(study, trial).report(
            (max if result.monitor.higher_is_better else min)(scores), len(scores)
        )
    try:
        study.tell(trial.number, value, state)
    except RuntimeError:  # The grid sampler ends a study in a way that works only inside `Study.optimize`.
        if not isinstance(study.sampler, GridSampler):
            raise
    return state
