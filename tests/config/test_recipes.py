import copy
from functools import cache, reduce
from pathlib import Path

import pytest
import yaml
from running import cli, composed_once, refusal, setup_of

import visionrig
from visionrig.checks.settings import validate
from visionrig.config import recipes
from visionrig.config.composition import choices_of
from visionrig.config.options import options
from visionrig.config.request import compose
from visionrig.config.schema import Config
from visionrig.config.tree import flatten, plain

PHOTOS = ["experiment=finetune", "dataset.root=${data_dir}/cub200", "model.pretrained=false", "image_size=32"]


def request_of(*overrides, config_dirs=()):
    return compose(overrides, config_dirs)[0]


@pytest.mark.slow
def test_a_recipes_change_to_a_step_goes_with_the_step_and_the_log_says_so(capsys):
    assert list(setup_of(*PHOTOS, "aug=flip").feed.train_pipeline.steps) == [
        "aug.train.fit",
        "aug.train.flip",
    ]
    logged = (
        "dropping aug.train.crop.scale=[0.35, 1.0], which went with aug=imagenet and does not fit aug=flip"
    )
    assert logged in capsys.readouterr().out
    cli("train", *PHOTOS, "aug=pad_crop", "--cfg", "job")
    assert set(yaml.safe_load(capsys.readouterr().out)["aug"]["train"]["crop"]) == {"_target_", "size"}


@pytest.mark.slow
def test_settings_that_were_tuned_together_go_together_but_the_command_lines_stay():
    swapped = request_of("experiment=mnist_lenet", "optimizer=adam", "optimizer.weight_decay=0.5")
    assert (
        swapped.config.optimizer
        == request_of("optimizer=adam", "optimizer.weight_decay=0.5").config.optimizer
    )
    assert (
        request_of("experiment=mnist_lenet", "optimizer=adam", "optimizer.lr=3").settings["optimizer.lr"] == 3
    )
    as_mapping = request_of("experiment=cifar10_resnet", "optimizer=adam", "++optimizer={lr:0.01}")
    assert as_mapping.settings["optimizer.lr"] == 0.01


@pytest.mark.slow
def test_settings_that_the_new_option_takes_stay_as_they_always_have():
    request = request_of("experiment=finetune", "optimizer=adam", "aug=[imagenet,mixup]")
    assert (request.settings["optimizer.lr"], request.settings["aug.train.crop.scale"]) == (0.003, [0.35, 1])
    assert any("tuned for optimizer=adamw, also holds for optimizer=adam" in note for note in request.notes)
    assert "aug.train.flip.p" in request_of("experiment=coco_detection", "aug=short_side").settings


def test_a_further_sets_settings_go_with_its_dataset():
    settings = request_of("experiment=office_adaptation", "dataset@sets.target=usps").settings
    assert "sets.target.domain" not in settings


def test_a_mistake_in_a_recipe_or_on_the_command_line_is_still_refused():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\noptimizer: {lrr: 1}")
    assert "no setting 'optimizer.lrr'" in refusal(
        "train", "--config-dir", "mine", "experiment=own", "aug=flip"
    )
    assert "is not a step" in refusal("train", *PHOTOS, "aug=flip", "aug.train.crop.scale=[0.5,1]")


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


@cache
def plain_once(override):
    return plain(composed_once((override,)))


def list_tunings():
    """A recipe and its settings, for each different way in which the recipes tune an option."""
    found = {}
    for recipe in options()["experiment"]:
        choices = choices_of(composed_once((f"experiment={recipe}",)).hydra)
        tuned = reduce(merged, map(recipes._parsed, recipes._files_of("experiment", recipe)))
        for group in sorted(tuned.keys() & choices.keys()):
            way = group, choices[group], frozenset(flatten(tuned[group]))
            found.setdefault(way, (recipe, group, tuned[group]))
    return found.values()


@pytest.mark.slow
def test_a_recipe_is_valid_with_every_other_option_of_the_groups_that_it_tunes(monkeypatch):
    """Hydra would take minutes over these, so each option is composed once, and merged here instead."""
    monkeypatch.setattr(recipes, "compose_with_hydra", lambda overrides, _: composed_once(tuple(overrides)))
    for recipe, group, tuned in list_tunings():
        config = composed_once((f"experiment={recipe}",))
        choices = choices_of(config.hydra)
        for option in options()[group]:
            overrides = [f"experiment={recipe}", f"{group}={option}"]
            tree = copy.deepcopy(plain_once(overrides[0]))
            tree[group] = copy.deepcopy(merged(plain_once(overrides[1])[group], tuned))
            tree["dataset"]["root"] = "anywhere"
            fit = recipes.fit_recipe(tree, overrides, choices | {group: option}, ())
            try:
                validate(Config(fit.applied(tree)))
            except visionrig.UserError as error:
                assert "must be set" in str(error), overrides  # The option needs it whatever the recipe.


def test_another_target_keeps_what_it_takes_of_an_option_that_builds_on_another():
    optimizer = request_of("optimizer=adamw", "optimizer._target_=torch.optim.AdamW").config.optimizer
    assert optimizer.arguments == {"lr": 0.001, "betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.05}
    assert not request_of("split._target_=visionrig.data.splits.none").config.split.divider.arguments
