"""`data=PATH`, which stands for the overrides that read the download at that path."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from visionrig.build.task import task_class
from visionrig.config.composition import parse_value
from visionrig.config.overrides import format_value, override_key, override_values
from visionrig.config.request import compose
from visionrig.config.schema import Config
from visionrig.config.tree import literal
from visionrig.data.discovery.candidates import Candidate, Constraints
from visionrig.data.discovery.search import ANY_IMAGES, describe_ambiguity, existing_path, find_candidates
from visionrig.errors import UserError, shell_word
from visionrig.first_recipe import choose_recipe, usual_task
from visionrig.system.console import log

Recipe = Callable[[Candidate], dict[str, str]]


def for_training(overrides: Sequence[str], config_dirs: Sequence[str | Path], command: str) -> list[str]:
    """With a reader, a task and a recipe in place of `data`, unless other overrides choose them."""
    given = override_values(overrides)
    task = kind = None
    if chosen := [f"{key}={given[key].split(',')[0]}" for key in ("experiment", "task") if key in given]:
        request = compose(chosen, config_dirs)[0]
        if "task" in given or request.choices["task"] != "classification":
            task = request.choices["task"]
            # Only its class matters here. A setting such as its teacher has no value yet.
            bare = Config({"task": {"_target_": request.config.tree["task"]["_target_"]}})
            kind = task_class(bare).needs.targets or ANY_IMAGES

    def recipe(candidate: Candidate) -> dict[str, str]:
        if candidate.has_outlines and not task:
            log.info("data: the objects have outlines too. To learn those, add task=instances.")
        return choose_recipe(candidate, task or usual_task(candidate, given), given)

    expanded = _expand(overrides, kind, recipe, command)
    has_model = {"experiment", "model", "task", "init_from"} & set(map(override_key, expanded))
    if command.startswith("visionrig train") and not has_model:
        log.info("model: a small network from scratch. For a pretrained one, add experiment=vit_labels.")
    return expanded


def for_scoring(overrides: Sequence[str], kind: str | None, command: str) -> list[str]:
    """With a reader in place of `data`. The task is the stored run's, and learns from this `kind`."""
    return _expand(overrides, kind or ANY_IMAGES, lambda candidate: {}, command)


def _expand(overrides: Sequence[str], kind: str | None, recipe: Recipe, command: str) -> list[str]:
    path = _parse_path([override for override in overrides if override.startswith("data=")][-1])
    rest = [override for override in overrides if not override.startswith("data=")]
    given = {override_key(override): override for override in rest}
    settings = {}
    for key in given:
        if key.startswith("dataset."):
            with suppress(UserError):  # A setting that is swept has no one value.
                settings[key.removeprefix("dataset.")] = parse_value(given[key])
    if "root" in settings:
        raise UserError("data and dataset.root both say where the data is. Give one of them.")
    dataset = given["dataset"].partition("=")[2] if "dataset" in given else None
    candidates = find_candidates(path, Constraints(kind, dataset, settings))

    def spell_out(candidate: Candidate) -> list[str]:
        values = {"root": str(candidate.root), **candidate.settings}
        own = {f"dataset.{key}": format_value(literal(value)) for key, value in values.items()}
        texts = {"dataset": candidate.dataset, **own, **recipe(candidate)}
        return [f"{key}={text}" for key, text in texts.items() if key not in given]

    if len(candidates) > 1:
        commands = (" ".join([command, *map(shell_word, spell_out(found) + rest)]) for found in candidates)
        raise UserError(describe_ambiguity(path, candidates, commands))
    added = spell_out(candidates[0]) if candidates else [f"dataset.root={format_value(literal(str(path)))}"]
    log.info(f"data: read as {' '.join(map(shell_word, added))}")
    return added + rest


def _parse_path(override: str) -> Path:
    text = override.partition("=")[2]
    if not text:
        raise UserError("data needs a path: a folder, an archive, a table or an annotation file.")
    if text[0] in "'\"" and "','" not in text and not Path(text).exists():
        text = str(parse_value(override))
    return existing_path(text)
