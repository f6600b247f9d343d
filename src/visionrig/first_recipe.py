"""The recipe that `data=PATH` adds, given the keys and values of the command's own overrides."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import yaml

from visionrig.config.composition import parse_value
from visionrig.config.options import CONF
from visionrig.data.discovery.candidates import Candidate, common_size
from visionrig.data.files import any_files
from visionrig.data.stores.archives import through_archives
from visionrig.data.targets.kind import TASK_FOR
from visionrig.model_names import is_plain_vit
from visionrig.runs.folder import RunFolder

_ON_LABELS = "vit_labels", "vit_classifier"
_ON_VIT = {  # by task, the recipe and its model
    "classification": _ON_LABELS,
    "multilabel": _ON_LABELS,
    "regression": _ON_LABELS,
    "segmentation": ("vit_masks", "vit_segmenter"),
    "detection": ("vit_boxes", "vit_detector"),
}
_FINETUNED = {"timm", "torchvision", "transformers", "vit_classifier"}
_OTHER_STEPS = re.compile(r"aug\.\w+\.(crop|flip|letterbox)(\.(?!_target_).*)?")  # of the other recipes
_CROP = 512


def usual_task(candidate: Candidate, given: Mapping[str, str]) -> str:
    """Only the default model learns keypoints. A command that is meant for another gets their boxes."""
    task = TASK_FOR[candidate.kind]
    return "detection" if task == "keypoints" and not allows_vit("vit_detector", given) else task


def choose_recipe(candidate: Candidate, task: str, given: Mapping[str, str]) -> dict[str, str]:
    recipe = {} if task == "classification" and not candidate.is_doubtful else {"task": task}
    if "experiment" in given or task not in _ON_VIT:
        return recipe
    if task == "detection" and given.get("model") == "transformers":
        return recipe | {"experiment": "detr"}
    experiment, model = _ON_VIT[task]
    suits_scratch = candidate.small and candidate.is_large and "model" not in given
    if allows_vit(model, given) and not suits_scratch:
        return recipe | {"experiment": experiment}
    if model == "vit_classifier" and not candidate.small and set(_values(given, "model")) <= _FINETUNED:
        recipe["experiment"] = "finetune"
        if given.get("trainer.epochs") != "0" and not any(key.startswith("aug.") for key in given):
            recipe["aug"] = "whole"  # A crop could lose what decides the target, and a mirror reverse it.
    if task == "segmentation" and "aug" not in given and _has_large_images(candidate):
        recipe["image_size"] = str(_CROP)  # They would be learnt whole, for which a batch has no memory.
    return recipe


def allows_vit(model: str, given: Mapping[str, str]) -> bool:
    """Whether nothing in the command is meant for another model than this option."""
    if "model" in given:
        return given["model"] == model
    if given.get("init_from", "null").lower() != "null":
        first = parse_value(f"init_from={_values(given, 'init_from')[0]}")
        earlier = RunFolder.holding(Path(str(first)).expanduser())
        return bool(earlier and earlier.has_started and earlier.provenance().choices.get("model") == model)
    settings = yaml.safe_load((CONF / "model" / f"{model}.yaml").read_text("utf-8")).keys() - {"_target_"}
    named = {key.split(".")[1] for key in given if key.startswith("model.")}
    return (
        named <= settings
        and all(map(is_plain_vit, _values(given, "model.name")))
        and "false" not in map(str.lower, _values(given, "model.pretrained"))
        and given.get("trainer.epochs") != "0"
        and ("aug" in given or not any(map(_OTHER_STEPS.fullmatch, given)))
    )


def _values(given: Mapping[str, str], key: str) -> list[str]:
    """Several, if the key is swept."""
    return given[key].split(",") if key in given else []


def _has_large_images(candidate: Candidate) -> bool:
    root = through_archives(candidate.root)
    size = common_size(islice(any_files(root if root.is_dir() else root.parent), 4))
    return size is not None and min(size) > 1.5 * _CROP
