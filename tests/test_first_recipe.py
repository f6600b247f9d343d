from pathlib import Path

import pytest
from running import train_on_vit

from visionrig.data.discovery.candidates import Candidate
from visionrig.first_recipe import choose_recipe

PHOTOS = Candidate("folder", Path(), "labels")


def recipe(candidate, task, command=""):
    given = dict(word.split("=", 1) for word in command.split())
    return choose_recipe(candidate, task, given).get("experiment")


@pytest.mark.parametrize(
    ("task", "command", "expected"),
    [
        ("classification", "aug=none,flip optimizer=sgd loss=focal trainer.epochs=3", "vit_labels"),
        ("classification", "model.freeze=false model.name=vit_base_patch16_224", "vit_labels"),
        ("classification", "model=vit_classifier", "vit_labels"),
        ("classification", "model=timm", "finetune"),
        ("classification", "model.name=resnet50,vit_base_patch16_224", "finetune"),
        ("classification", "model.pretrained=False", "finetune"),
        ("classification", "model.options.drop_rate=0.1", "finetune"),
        ("classification", "aug.train.crop.scale=[0.5,1]", "finetune"),
        ("classification", "trainer.epochs=0", "finetune"),
        ("classification", "model=resnet20", None),
        ("classification", "experiment=linear_probe", None),
        ("segmentation", "", "vit_masks"),
        ("segmentation", "model=unet", None),
        ("detection", "image_size=256", "vit_boxes"),
        ("detection", "model.width=64", None),
        ("counting", "", None),
    ],
)
def test_a_setting_of_another_model_brings_that_model(task, command, expected):
    assert recipe(PHOTOS, task, command) == expected


@pytest.mark.parametrize(("count", "expected"), [(5000, "vit_labels"), (50_000, None)])
def test_small_images_are_learnt_from_scratch_only_if_there_are_many(count, expected):
    assert (
        recipe(Candidate("arrays", Path(), "labels", small=True, count=count), "classification") == expected
    )


@pytest.mark.slow
def test_a_run_that_starts_from_another_gets_that_runs_kind_of_model(reference):
    assert recipe(PHOTOS, "classification", f"init_from={train_on_vit('classification').dir}") == "vit_labels"
    assert recipe(PHOTOS, "classification", f"init_from={reference('linear_probe')}") == "finetune"
