"""The runs that answer together: one run, a sweep's best, and any that are added to those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from visionrig.build.preprocessing import Preprocessing
from visionrig.build.task import task_class
from visionrig.config.schema import Config
from visionrig.data.loading.batch import Batch
from visionrig.errors import UserError, some
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.evaluating import evaluating
from visionrig.reports.runs import collect, read_choice
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.tasks.task import Combinable, Task


def open_runs(paths: Sequence[str | Path], trust_code: bool, calibrated: bool = True) -> list[StoredRun]:
    """A sweep stands for the runs that `search=auto` chose, or else for those of its best row."""
    members = (folder for path in paths for folder in _list_members(Path(path).expanduser()))
    folders = {folder.resolve(): folder for folder in members}
    runs = [StoredRun.open(folder, trust_code) for folder in folders.values()]
    for run in runs:
        if not run.folder.is_completed:
            log.warning(
                f"The run in {run.folder.path} is not finished, so its best weights so far answer, "
                "and no threshold or calibration has been chosen for them."
            )
    if len(runs) > 1:
        check_alike(runs)
    return runs if calibrated else [run.uncalibrated() for run in runs]


def _list_members(path: Path) -> list[Path]:
    if RunFolder(path).exists or not (path / "sweep.json").exists():
        return [path]
    members = [path / name for name in read_choice(path)[0]] or best_row(path)
    what = f"the ensemble of {len(members)} runs" if len(members) > 1 else "the run"
    log.info(f"{path} stands for {what}: {some([member.name for member in members], 5)}")
    return members


def best_row(sweep: Path) -> list[Path]:
    from visionrig.reports.comparison import compare  # A single run need not wait for SciPy.

    rankings = compare(collect([sweep])).rankings
    if not rankings:
        raise UserError(f"No job of the sweep in {sweep} has finished.")
    rows = rankings[0].rows
    if len(rankings) > 1 or (len(rows) > 1 and not rankings[0].validated):
        raise UserError(
            f"The sweep in {sweep} has no best row, as its rows were not validated on the same images. "
            "Name one of its runs, and any others with --with."
        )
    return [run.folder.path for run in rows[0].replicates.values()]


def check_alike(runs: Sequence[StoredRun], purpose: str = "form an ensemble") -> None:
    def describe(run: StoredRun) -> dict[str, Any]:
        with run.importer.active():
            kind = task_class(run.config)
        is_ours = kind.predict is Task.predict and kind.observe.__module__.startswith("visionrig.")
        if not (is_ours and issubclass(kind, Combinable)):
            way_out = f" Name one run, such as {run.folder.path}" if len(runs) > 1 else ""
            raise UserError(f"{kind.__name__} runs cannot {purpose}.{way_out}")
        return {
            "kinds of target": [kind.needs.targets or "labels"],
            "classes": run.result.output_classes,
            "keypoints": run.result.facts.get("skeleton", {}).get("names"),
        }

    first, *others = map(describe, runs)
    for run, own in zip(runs[1:], others, strict=True):
        for name in first:
            if own[name] != first[name]:
                raise UserError(
                    f"The runs of an ensemble need the same {name}, in the same order. {runs[0].folder.path} "
                    f"has {some(first[name], 5)}, and {run.folder.path} has {some(own[name], 5)}."
                )


@dataclass
class Member:
    """A run that is ready to answer. Its weights are read when they are first needed."""

    run: StoredRun
    config: Config  # with the command's overrides
    device: torch.device

    @classmethod
    def of(cls, run: StoredRun, device: torch.device, overrides: Sequence[str], settings: str) -> "Member":
        """`settings` names the task's list of those that may be overridden."""
        with run.importer.active():
            allowed = [f"task.{name}" for name in getattr(task_class(run.config), settings)]
            return cls(run, run.request(overrides, allowed).config, device)

    @cached_property
    def task(self) -> Any:
        with self.run.importer.active():
            return self.run.task(self.device, self.config)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return self.run.preprocessing(self.task.predicts_on)

    def compute_outputs(self, batch: Batch) -> Any:
        task = self.task
        with self.run.importer.active(), evaluating():
            return task.compute_outputs(batch)


def join(members: Sequence[Member], scoring: bool = False) -> Any:
    """The task that speaks for them all."""
    first = members[0].task
    return first.join((member.task for member in members), scoring) if len(members) > 1 else first
