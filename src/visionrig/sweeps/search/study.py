"""An Optuna study: ask it for values, run them as jobs, and tell it how they scored."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import optuna
import yaml
from hydra.core.override_parser.types import Override, Transformer
from omegaconf import DictConfig
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GridSampler
from optuna.trial import FrozenTrial, TrialState
from pydantic import Field, PositiveFloat, PositiveInt

from visionrig.config.component import Component
from visionrig.config.identity import digest
from visionrig.config.passwords import reveal
from visionrig.config.stored import read_config
from visionrig.errors import UserError
from visionrig.lifecycle.changes import WAYS_ON, describe_changes
from visionrig.own_code.snapshot import Snapshot
from visionrig.private_apis import running_trial
from visionrig.ranges import Fraction
from visionrig.runs.folder import RunFolder
from visionrig.runs.versions import Version, keep, stored_version
from visionrig.sweeps.folder import RunJobs, SweepFolder
from visionrig.sweeps.grid import Grid
from visionrig.sweeps.launch import read_sweeper_settings
from visionrig.sweeps.preflight import Plan
from visionrig.sweeps.search.asha import REDUCTION
from visionrig.sweeps.search.study_storage import open_storage
from visionrig.system.console import log
from visionrig.system.storage import write_text

_OWNER = "visionrig sweep"  # A study in a shared database may have running trials of other sweeps.


@dataclass(frozen=True)
class SearchSettings:
    sampler: dict[str, Any]
    direction: Literal["minimize", "maximize"] | None
    storage: str | dict[str, Any] | None
    study_name: str | int | None
    n_trials: PositiveInt
    n_jobs: PositiveInt
    max_failure_rate: Fraction
    params: dict[str, Any] | None
    min_epochs: PositiveFloat | None = None  # Without it, no trial is stopped early.
    reduction: Annotated[int, Field(ge=2)] = REDUCTION


class Search:
    def __init__(self, sweep: SweepFolder, grid: Grid, hydra_config: DictConfig) -> None:
        self._sweep = sweep
        self._grid = grid
        self._settings = read_sweeper_settings(SearchSettings, hydra_config)
        self._space = {override.get_key_element(): _make_distribution(override) for override in grid.sweeps}

    def choose_study(self, plan: Plan) -> dict[str, str]:
        """Choose the study to go on with, so that trials of different code or data never guide each other.

        Returns the sweep's studies, with that one last. After a change, its name gets a suffix.
        """
        self._direction = self._settings.direction or ("maximize" if plan.higher_is_better else "minimize")
        name = str(self._settings.study_name or "visionrig")
        version = digest({"code": plan.code.digests, "data": sorted(plan.data), "name": name})
        studies = dict(self._sweep.read().studies)
        own = [study for study in studies.values() if name in (study, re.sub(r"_[0-9a-f]{10}$", "", study))]
        _check_earlier_trials(self._sweep, plan)
        if version in studies:
            self._name = studies.pop(version)
        elif _accept_trials(self._sweep, plan):
            self._name = own[-1] if own else name
        else:
            self._name = f"{name}_{version}"
        return studies | {version: self._name}

    def run(self, run_jobs: RunJobs) -> None:
        settings = self._settings
        with self._opening_study() as study:
            waiting = self._find_interrupted(study)
            total = settings.n_trials
            if isinstance(study.sampler, GridSampler):
                total = min(total, math.prod(map(len, self._list_grid_values().values())))
            for start in range(0, total, settings.n_jobs):
                size = min(total - start, settings.n_jobs)
                trials = [waiting.pop(0) if waiting else self._ask(study) for _ in range(size)]
                folders = run_jobs([[*_list_overrides(trial), *self._grid.fixed] for trial in trials])
                states = [_tell(study, trial, folder) for trial, folder in zip(trials, folders, strict=True)]
                failed = states.count(TrialState.FAIL)
                if failed / size > settings.max_failure_rate:
                    raise UserError(
                        f"{failed} of the last {size} trials failed, which is more than "
                        f"hydra.sweeper.max_failure_rate={settings.max_failure_rate} allows."
                    )
            if study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
                best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
                text = yaml.safe_dump(best, sort_keys=False)
                write_text(self._sweep.path / "optimization_results.yaml", text)

    @contextmanager
    def _opening_study(self) -> Iterator[optuna.Study]:
        with ExitStack() as stack:
            stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            storage = reveal(self._settings.storage)
            if isinstance(storage, str):
                storage = open_storage(storage)
                stack.callback(storage.engine.dispose)
            elif storage:
                storage = Component.parse("hydra.sweeper.storage", storage).build()
            study = optuna.create_study(
                storage=storage, study_name=self._name, direction=self._direction, load_if_exists=True
            )
            if study.direction.name.lower() != self._direction:
                raise UserError(
                    f"The study was begun to {study.direction.name.lower()} its score, and this search would "
                    f"{self._direction} it. Give the search another name=…"
                )
            study.sampler = self._build_sampler(len(study.get_trials(deepcopy=False)))
            yield study

    def _build_sampler(self, earlier_trials: int) -> BaseSampler:
        arguments = dict(self._settings.sampler)
        needs_space = arguments.pop("_partial_", False)
        if isinstance(arguments.get("seed"), int) and not needs_space:
            arguments["seed"] += earlier_trials  # A search that goes on would draw its first values again.
        sampler = Component.parse("hydra.sweeper.sampler", arguments)
        sampler.check_arguments(["search_space"])
        return sampler.build(search_space=self._list_grid_values()) if needs_space else sampler.build()

    def _list_grid_values(self) -> dict[str, list[Any]]:
        """For the sampler that tries every combination. Here a range leaves out its end, as in a sweep."""
        values: dict[str, list[Any]] = {}
        for override, (key, distribution) in zip(self._grid.sweeps, self._space.items(), strict=True):
            if not override.is_interval_sweep():
                values[key] = list(override.sweep_iterator(transformer=Transformer.encode))
            elif isinstance(distribution, IntDistribution) and not distribution.log:
                values[key] = list(range(distribution.low, distribution.high))
            else:
                raise UserError(f"The grid sampler needs a list or a range(…) for {key}.")
        return values

    def _find_interrupted(self, study: optuna.Study) -> list[FrozenTrial]:
        """This sweep's trials that never ended. Those of other settings than it now varies are given up."""
        trials = []
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            if trial.user_attrs.get(_OWNER) not in (None, self._sweep.path.name):
                continue
            if trial.params.keys() == self._space.keys():
                trials.append(trial)
            else:
                study.tell(trial.number, state=TrialState.FAIL)
        if trials:
            log.info(f"Going on with {len(trials)} interrupted {'trials' if trials[1:] else 'trial'} first.")
        return trials

    def _ask(self, study: optuna.Study) -> FrozenTrial:
        try:
            trial = study.ask(self._space)
        except ValueError as error:
            raise UserError(
                f"The study cannot go on with these values ({error}). Give the search another name=…"
            ) from None
        trial.set_user_attr(_OWNER, self._sweep.path.name)
        return study.get_trials(deepcopy=False)[trial.number]


def _make_distribution(override: Override) -> BaseDistribution:
    """A range includes its end here, as it does in the studies that users have stored."""
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            return _choose_kind(sweep.start, sweep.end)(sweep.start, sweep.end, log="log" in sweep.tags)
        if override.is_range_sweep() and not sweep.shuffle:
            return _choose_kind(sweep.start, sweep.stop, sweep.step)(sweep.start, sweep.stop, step=sweep.step)
        choices: list[Any] = list(override.sweep_iterator(transformer=Transformer.encode))
        return CategoricalDistribution(choices)
    except (TypeError, ValueError) as error:
        raise UserError(f"A search cannot draw values for {override.get_key_element()}: {error}") from None


def _choose_kind(*numbers: float) -> type[IntDistribution | FloatDistribution]:
    return IntDistribution if all(isinstance(number, int) for number in numbers) else FloatDistribution


def _check_earlier_trials(sweep: SweepFolder, plan: Plan) -> None:
    """Trials of the same data guide each other, so they must have been scored on the same part of it."""
    for job in sweep.list_completed():
        scored = job.result().scored.get("val")
        if scored and plan.validation - {scored.digest} and job.provenance().unsplit_data in plan.data:
            copies = read_config(job).split.copies
            raise UserError(
                f"No job was started. {job.path.name} was scored on other validation images, with "
                f"split.copies={copies}. Give the search its earlier split, or another name=…"
            )


def _accept_trials(sweep: SweepFolder, plan: Plan) -> bool:
    """Whether the finished trials count for this code and data, as they are or by `on_change=keep`."""
    for job in sweep.list_completed():
        stored = stored_version(job)
        # A trial has used only the modules that its own choices name.
        code = Snapshot({file: source for file, source in plan.code.files.items() if file in stored.code})
        has_same_data = stored.unsplit_data in (None, *plan.data)
        new_data = None if has_same_data else next(iter(plan.data.values()), None)
        if changes := describe_changes(job, code, new_data):
            if plan.on_change == "stop":
                raise UserError(f"No job was started. {changes}\nIts results are untouched. {WAYS_ON}")
            if plan.on_change == "retrain":
                return False
            if new_data:
                keep(job, Version(code.digests, new_data.feed.fingerprint, new_data.feed.unsplit_fingerprint))
            else:
                keep(job, replace(stored, code=code.digests))
    return True


def _list_overrides(trial: FrozenTrial) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in trial.params.items()]


def _tell(study: optuna.Study, trial: FrozenTrial, folder: RunFolder) -> TrialState:
    result = folder.result() if folder.has_started else None
    state = TrialState.FAIL
    value = None
    if result and result.status == "completed":
        state = TrialState.COMPLETE
        value = result.metrics[result.monitor.key]
    elif result and result.status == "pruned":
        state = TrialState.PRUNED
        # The sampler ranks such trials by how far they got, and by their scores.
        key = result.monitor.key
        scores = [row[key] for row in folder.history() if key in row and row["step"] <= result.steps]
        best = max(scores) if result.monitor.higher_is_better else min(scores)
        running_trial(study, trial).report(best, len(scores))
    try:
        study.tell(trial.number, value, state)
    except RuntimeError:  # The grid sampler ends a study in a way that works only inside `Study.optimize`.
        if not isinstance(study.sampler, GridSampler):
            raise
    return state
