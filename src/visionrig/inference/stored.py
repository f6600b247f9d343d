"""A run as its folder holds it, and overrides on top of that."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import InterpolationMode, v2

from visionrig.assembly.steps import build_steps
from visionrig.assembly.task import build_task, load_weights, placed
from visionrig.assembly.trust import refuse_foreign_code
from visionrig.assembly.validation import validate
from visionrig.augment.operations import rescales
from visionrig.augment.pipeline import Pipeline, plan
from visionrig.config import targets
from visionrig.config.compose import Request, compose, parse_value
from visionrig.config.options import admit, options
from visionrig.config.settings import within
from visionrig.config.tree import Config, flattened, literal
from visionrig.errors import UserError, some, suggest
from visionrig.runs.checkpoints import load_best
from visionrig.runs.folder import RunFolder, override_key
from visionrig.tasks import Task
from visionrig.training.devices import available


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    config: Config
    result: dict[str, Any]

    @classmethod
    def open(cls, path: str | Path, trust_code: bool) -> "StoredRun":
        folder = RunFolder.open(path)
        result = folder.result()
        if "classes" not in result:
            raise UserError(f"The run in {path} never started: {result['error']}")
        config = folder.config()
        if trust_code:
            admit(each for each in folder.provenance()["config_dirs"] if Path(each).is_dir())
        else:
            refuse_foreign_code(config, path)
        return cls(folder, config, result)

    def request(self, overrides: Sequence[str], allowed: tuple[str, ...]) -> Request:
        """The stored config, fitted to this machine, with overrides of the `allowed` keys."""
        config = literal(copy.deepcopy(self.config))
        stored_dir, root = config["data_dir"], config["dataset"].get("root")
        if root is not None and Path(root).is_relative_to(stored_dir):
            config["dataset"]["root"] = "${data_dir}" + root.removeprefix(stored_dir)
            if not Path(self.config["dataset"]["root"]).exists():
                config["data_dir"] = "${oc.env:VISION_DATA,${visionrig.default_data_dir:}}"
        if not available(config["trainer"]["device"]):
            config["trainer"]["device"] = "auto"
        for override in overrides:
            if not within(override_key(override), allowed):
                raise UserError(
                    f"{override} cannot be applied to a stored run. Only these can: {some(allowed, 20)}."
                )
        groups = [override for override in overrides if override_key(override) in options()]
        if groups:
            fresh = compose(groups)[0].config
            config |= {group: fresh[group] for group in map(override_key, groups)}
        for override in overrides:
            if override not in groups:
                _assign(config, override)
        asked = self.folder.provenance()
        # A report must still see it as the same job, whatever was `auto` the first time.
        origin = {key: asked[key] for key in ("overrides", "settings")}
        return Request(config, overrides, asked["choices"], asked["config_dirs"], origin)

    def task(self, device: torch.device, config: Config | None = None) -> Task:
        """The task with the chosen weights, ready to evaluate."""
        config = config or self.config
        validate(literal(config))
        task = build_task(config, self.result["classes"], self.result["input"]["train"], fresh=False)
        load_weights(task, load_best(self.folder), self.folder.path)
        return placed(task, device, config["trainer"]["channels_last"]).eval()

    def eval_pipeline(self, size: tuple[int, int] | None, in_memory: bool) -> Pipeline:
        """The run's eval steps, for images of this size (None if they differ)."""
        steps, source_size = build_steps(self.config["aug"], "eval"), self.result["input"]["source_size"]
        if source_size and size != tuple(source_size) and not any(map(rescales, steps.values())):
            resize = v2.Resize(source_size, InterpolationMode(self.config["interpolation"]))
            steps = {"aug.eval.source": resize, **steps}
        normalize = targets.build(self.config["norm"], "norm")
        return plan(steps, normalize, in_memory=in_memory, reference=self.config["loader"]["reference"])


def _assign(config: Config, override: str) -> None:
    key = override_key(override)
    *sections, name = key.split(".")
    node: Any = config
    for section in sections:
        node = node.get(section) if isinstance(node, dict) else None
    if not isinstance(node, dict) or (name not in node and not override.startswith("+")):
        raise UserError(f"The run has no setting '{key}'. {suggest(key, flattened(config))}")
    node[name] = parse_value(override)
