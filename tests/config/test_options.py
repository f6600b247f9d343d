"""Every option composes, validates and runs."""

import numpy as np
import pytest
import samples
from running import SHORTER_RECIPES, cli, refusal, result, setup_of

import visionrig
from visionrig.assembly.validation import validate
from visionrig.config.compose import compose
from visionrig.config.options import options

NEEDS = {
    "dataset=folder": ["dataset.root=photos"],
    "dataset=unlabelled": ["dataset.root=photos"],
    "dataset=masks": ["dataset.root=${data_dir}/camvid"],
    "dataset=points": ["dataset.root=${data_dir}/ShanghaiTech"],
    "dataset=yolo": ["dataset.root=yolo"],
    "split=few_labels": ["split.labels=10"],
    "dataset=list": ["dataset.train=photos/train.txt"],
    "dataset=arrays": ["dataset.root=set.npz"],
    "dataset=torchvision": ["dataset.source._target_=torchvision.datasets.MNIST", "dataset.download=false"],
    "split=ids": ["split.val=[1,2]"],
    "experiment=finetune": ["dataset.root=photos", "model.pretrained=false"],
}


@pytest.fixture(autouse=True)
def _own_data(tmp_path):
    files = sorted(samples.class_folders(tmp_path / "photos").rglob("*.png"))
    (tmp_path / "photos/train.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in files))
    samples.class_folders(tmp_path / "yolo", ["images"])
    (tmp_path / "yolo/labels").mkdir()
    (tmp_path / "yolo/labels/images0.txt").write_text("1 0.5 0.5 0.2 0.2")
    np.savez("set.npz", x_train=samples.pixels(30), y_train=samples.labels(30, 3))


@pytest.mark.parametrize("group", options())
def test_every_option_composes_validates_and_is_described(group):
    for name, description in options()[group].items():
        validate(compose([f"{group}={name}", *NEEDS.get(f"{group}={name}", [])])[0].config)
        assert description.endswith(".")


@pytest.mark.parametrize("name", options()["dataset"])
def test_every_dataset_gives_batches(name):
    settings = [
        f"dataset={name}",
        *NEEDS.get(f"dataset={name}", []),
        "loader.workers=0",
        "trainer.device=cpu",
    ]
    settings += {"yolo": ["split=none"], "clevr": ["image_size=32"]}.get(name, [])
    data = visionrig.loaders([*settings, "norm=measured"])
    images, targets = next(iter(data.train))
    assert len(images) == len(targets) > 1
    if not isinstance(targets, list):
        assert images.shape[1:] == data.shape
        assert 0 <= targets.min() <= targets.max() < len(data.classes)
        assert len(targets.unique()) >= min(2, len(data.classes))
    assert abs(images.std() - 1) < 0.9


@pytest.mark.parametrize("name", options()["experiment"])
def test_every_experiment_trains(name):
    brief = ["trainer.max_steps=2", "loader.batch_size=4", "trainer.threads=1", "loader.workers=0"]
    run = visionrig.run(
        [f"experiment={name}", *NEEDS.get(f"experiment={name}", []), *brief, *SHORTER_RECIPES.get(name, [])]
    )
    assert result(run.dir)["steps"] in (2, 5)
    assert run.metrics[f"val/{result(run.dir)['monitor']['metric']}"] >= 0


def test_the_command_line_beats_the_experiment_which_beats_the_datasets_defaults():
    def chosen(*overrides):
        request = compose(overrides)[0]
        return request.choices["aug"], request.config["optimizer"]["lr"]

    assert chosen() == ("none", 0.2)
    assert chosen("dataset=cifar10") == ("pad_crop", 0.2)
    assert chosen("experiment=cifar10_wide_resnet") == ("reflect_crop", 0.1)
    assert chosen("experiment=cifar10_wide_resnet", "aug=flip", "optimizer.lr=3") == ("flip", 3)


def test_a_resolved_config_has_nothing_left_to_decide():
    text = str(setup_of("dataset=cub200", "aug=none").config)
    assert "'auto'" not in text
    assert "${" not in text


def test_list_describes_options_and_knows_the_users_own(tmp_path, capsys):
    (tmp_path / "mine/aug").mkdir(parents=True)
    (tmp_path / "mine/aug/wild.yaml").write_text("# Anything goes.\ntrain: {}\n")
    cli("list", "aug", "--config-dir", "mine")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"wild Anything goes.", "pad_crop Zero-pad, crop back at a random offset, mirror."} <= set(lines)


def test_an_option_that_a_built_in_would_hide_is_refused(tmp_path):
    (tmp_path / "mine/aug").mkdir(parents=True)
    (tmp_path / "mine/aug/flip.yaml").write_text("train: {}\n")
    assert "name of a built-in" in refusal("train", "--config-dir", "mine")
