"""A run as its folder holds it, and overrides on top of that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from visionrig.build.preprocessing import Preprocessing
from visionrig.build.task import build_task
from visionrig.checks.settings import validate
from visionrig.checks.task import takes_channels_last
from visionrig.config.identity import own_key
from visionrig.config.options import use_config_dirs
from visionrig.config.overrides import override_key
from visionrig.config.paths import following_data_dir
from visionrig.config.request import Request
from visionrig.config.schema import Config
from visionrig.config.stored import read_config, with_overrides
from visionrig.config.tree import within
from visionrig.errors import UserError, some
from visionrig.lifecycle.trust import refuse_foreign_code
from visionrig.own_code.finding import collect
from visionrig.own_code.importing import Importer
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.checkpoints import load_best, load_weights
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import RunResult
from visionrig.tasks.task import TEMPERATURE, Task
from visionrig.training.devices import available, move_to_device


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    config: Config
    result: RunResult
    importer: Importer  # of its copy of the user's code; whatever runs that code must make it active
    config_dirs: Sequence[str]  # those that it was made with, if they are here and are trusted

    @classmethod
    def open(cls, path: str | Path, trust_code: bool) -> "StoredRun":
        folder = RunFolder.open(path)
        result = folder.result()
        if not folder.has_started:
            raise UserError(f"The run in {path} never started: {result.error}")
        config = read_config(folder)
        if not trust_code:
            refuse_foreign_code(config, path)
            return cls(folder, config, result, Importer(Snapshot()), [])
        config_dirs = [path for path in folder.provenance().config_dirs if Path(path).is_dir()]
        use_config_dirs(config_dirs)
        return cls(folder, config, result, Importer(Snapshot.read(folder.code)), config_dirs)

    def request(self, overrides: Sequence[str], allowed: Sequence[str]) -> Request:
        """The stored config, fitted to this machine, with overrides of the `allowed` keys.

        What is allowed for the run's dataset is allowed for each of its further sets.
        """
        config = following_data_dir(self.config).updated(on_change="stop")
        if not available(config.trainer.device):
            config = config.updated(trainer=replace(config.trainer, device="auto"))
        for override in overrides:
            if not within(own_key(override_key(override).partition("@")[0]), allowed):
                hint = f" Only these can: {some(allowed, 30)}." if allowed else ""
                raise UserError(f"{override} cannot be applied to a stored run here.{hint}")
        asked = self.folder.provenance()
        # A report must still see it as the same job, whatever was `auto` the first time.
        origin = {"overrides": asked.overrides, "settings": asked.settings}
        config = with_overrides(config, overrides, self.config_dirs)
        code = self.importer.code
        if not code.files or config.on_change != "stop":  # Those settings ask for the files as they are now.
            code = collect(config.targets())
        return Request(config, overrides, asked.choices, asked.config_dirs, origin=origin, code=code)

    def uncalibrated(self) -> "StoredRun":
        chosen = {name: value for name, value in self.result.chosen.items() if name != TEMPERATURE}
        return replace(self, result=self.result.updated(chosen=chosen))

    def edit_notes(self) -> list[str]:
        """A line for the log, if some of the user's files are no longer what the run has a copy of."""
        files = self.importer.code.files
        edited = [file for file, source in files.items() if source.origin and not source.is_on_disk]
        way_out = "on_change=keep would use the files as they are now"
        return [f"code: using the run's copy of {some(edited, 3)}; {way_out}"] if edited else []

    def preprocessing(self, set_name: str = "") -> Preprocessing:
        if not set_name:
            return Preprocessing.from_record(self.config, self.result.input)
        return Preprocessing.from_record(self.config.of_set(set_name), self.result.input["sets"][set_name])

    def task(self, device: torch.device, config: Config | None = None) -> Task:
        """The task with the chosen weights, ready to evaluate."""
        config = config or self.config
        validate(config, reads_data=False)
        given = config.task.component.arguments
        chosen = self.result.chosen
        if decided := {name: value for name, value in chosen.items() if given.get(name) == "auto"}:
            config = config.with_task_settings(**decided)
        shape = self.preprocessing().shape
        task = build_task(config, self.result.classes, shape, self.result.facts, fresh=False)
        load_weights(task, load_best(self.folder), self.folder.path)
        task.confidence_temperature = chosen.get(TEMPERATURE, 1.0)
        return move_to_device(task, device, takes_channels_last(task, config, shape)).eval()
