"""Every option composes, validates and runs."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from objects import write_detr
from running import SHORTER_RECIPES, cli, composed_once, refusal, result, setup_of

import visionrig
from visionrig.checks.settings import validate
from visionrig.config.identity import digest, identity
from visionrig.config.options import options
from visionrig.config.request import compose, request_from
from visionrig.data.stores.decode import with_channels

IDENTITIES = json.loads((Path(__file__).parents[1] / "fixtures/identities.json").read_text())
WRITERS = {
    "voc": samples.write_voc,
    "instance_masks": samples.write_instances,
    "huggingface": samples.write_hub_set,
    "webdataset": samples.write_webdataset,
}
NEEDS = {
    "schedule=torch": ["schedule._target_=torch.optim.lr_scheduler.CosineAnnealingLR"],
    "dataset=folder": ["dataset.root=photos"],
    "dataset=unlabelled": ["dataset.root=photos"],
    "dataset=masks": ["dataset.root=${data_dir}/camvid"],
    "dataset=points": ["dataset.root=${data_dir}/ShanghaiTech"],
    "dataset=yolo": ["dataset.root=yolo"],
    "dataset=voc": ["dataset.root=own"],
    "dataset=instance_masks": ["dataset.root=own"],
    "dataset=huggingface": ["dataset.root=own"],
    "dataset=webdataset": ["dataset.root=own"],
    "split=few_labels": ["split.labels=10"],
    "dataset=list": ["dataset.train=photos/train.txt"],
    "dataset=arrays": ["dataset.root=set.npz"],
    "dataset=torchvision": ["dataset.source._target_=torchvision.datasets.MNIST", "dataset.download=false"],
    "task=distillation": ["task.teacher=resnet18"],
    "split=ids": ["split.val=[1,2]"],
    "experiment=finetune": ["dataset.root=photos", "model.pretrained=false"],
    "experiment=finetune_fast": ["dataset.root=photos"],
    "experiment=linear_probe": ["dataset.root=photos"],
    "experiment=vit_labels": ["dataset.root=photos"],
    "experiment=vit_masks": ["dataset=camvid"],
}


@pytest.fixture
def own_data(tmp_path):
    files = sorted(samples.class_folders(tmp_path / "photos").rglob("*.png"))
    (tmp_path / "photos/train.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in files))
    samples.class_folders(tmp_path / "yolo", ["images"])
    (tmp_path / "yolo/labels").mkdir()
    (tmp_path / "yolo/labels/images0.txt").write_text("1 0.5 0.5 0.2 0.2")
    np.savez("set.npz", x_train=samples.pixels(30), y_train=samples.labels(30, 3))


@pytest.mark.slow
@pytest.mark.parametrize("group", options())
def test_every_option_composes_validates_and_is_described(group):
    for name, description in options()[group].items():
        config = composed_once((f"{group}={name}", *NEEDS.get(f"{group}={name}", [])))
        request = request_from(config, config.hydra)
        validate(request.config)
        assert re.fullmatch(r"\S.+\.", description), name
        # A new key without an entry in `upgrade.ADDED`, or a changed default, would retrain users' jobs.
        settings = request.settings
        if settings.get("task.confidence") == "auto":  # The digests have the first release's default.
            settings["task.confidence"] = 0.8
        found = digest(identity(settings))
        assert found == IDENTITIES.get(f"{group}={name}"), f"{group}={name} now has the identity {found}"


@pytest.mark.slow
@pytest.mark.parametrize("name", options()["dataset"])
def test_every_dataset_gives_batches(name, own_data):
    if name in WRITERS:
        WRITERS[name](Path("own"))
    settings = [
        f"dataset={name}",
        *NEEDS.get(f"dataset={name}", []),
        "loader.workers=0",
        "trainer.device=cpu",
    ]
    settings += {"yolo": ["split=none"], "clevr": ["image_size=32"]}.get(name, [])
    feed = setup_of(*settings, "norm=measured").feed
    data, batches = feed.data, list(feed.training().batches())
    assert sorted(row for batch in batches for row in batch.rows) == sorted(data.rows("train"))
    for batch in batches:
        assert len(batch.images) == len(batch.targets) == len(batch.rows)
        if not data.kind.spatial:
            assert batch.images.shape[1:] == feed.shape
        if data.kind.single_label:
            assert batch.targets.tolist() == data.labels[batch.rows].tolist()
    # Normalised by their own statistics, the unchanged training images have a mean of 0 and a std of 1.
    plain = [np.atleast_3d(with_channels(data.images.open(row), feed.channels)) for row in data.rows("train")]
    pixels = torch.from_numpy(np.concatenate([each.reshape(-1, feed.channels) for each in plain]))
    normalised = feed.train_pipeline.normalize(pixels[None, None]).flatten(0, 2)
    assert normalised.mean(0).tolist() == pytest.approx([0] * feed.channels, abs=1e-3)
    assert normalised.std(0).tolist() == pytest.approx([1] * feed.channels, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", options()["experiment"])
def test_every_experiment_trains(name, own_data):
    brief = ["trainer.max_steps=2", "loader.batch_size=4", "trainer.threads=1", "loader.workers=0"]
    if name == "detr":
        write_detr(Path("weights"), "detr", ["cat"])
    run = visionrig.run(
        [f"experiment={name}", *NEEDS.get(f"experiment={name}", []), *brief, *SHORTER_RECIPES.get(name, [])]
    )
    assert result(run.dir)["steps"] == (5 if name == "five_datasets" else 2)
    assert all(map(math.isfinite, run.metrics.values()))
    assert f"val/{result(run.dir)['monitor']['metric']}" in run.metrics
    # Momentum, or Adam's first moment, is zero unless a gradient has reached the optimiser.
    states = torch.load(run.dir / "checkpoints/last.pt")["optimizer"]["state"].values()
    moments = [each for state in states for key, each in state.items() if key != "step"]
    assert any(each.any() for each in moments)


@pytest.mark.slow
def test_the_command_line_beats_the_experiment_which_beats_the_datasets_defaults():
    def chosen(*overrides):
        request = compose(overrides)[0]
        return request.choices["aug"], request.config.optimizer.arguments["lr"]

    assert chosen() == ("none", 0.2)
    assert chosen("dataset=cifar10") == ("pad_crop", 0.2)
    assert chosen("experiment=cifar10_wide_resnet") == ("reflect_crop", 0.1)
    assert chosen("experiment=cifar10_wide_resnet", "aug=flip", "optimizer.lr=3") == ("flip", 3)


def test_a_resolved_config_has_nothing_left_to_decide():
    text = str(setup_of("dataset=cub200", "aug=none").config.tree)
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
