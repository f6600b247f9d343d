import os
import shutil
from pathlib import Path

import pytest
import torch
from running import TINY, refusal, stored_config

import visionrig
from visionrig.config.schema import Config
from visionrig.lifecycle.trust import refuse_foreign_code
from visionrig.runs.folder import RunFolder

COMMANDS = [["resume"], ["rerun"], ["eval"], ["export"], ["predict", "."]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return visionrig.run([*TINY, f"hydra.run.dir={tmp_path_factory.mktemp('run')}"]).dir


@pytest.fixture
def folder(trained):
    return RunFolder(shutil.copytree(trained, Path("run").absolute()))


@pytest.mark.parametrize(
    "target",
    [
        "os.mkdir",
        "this.s",
        "torch.load",
        "torch.hub.load",
        "torch.nn.functional.torch.load",
        "torch.nn.parallel.distributed.os.mkdir",
        "torchvision.transforms.v2.functional._misc.PIL.Image.Image",
        "timm.create_model",
        "visionrig.system.storage.write_text",
        "visionrig.system.storage.os.mkdir",
        "${oc.env:TARGET}",
        ["os.mkdir"],
    ],
)
def test_only_models_and_transforms_are_harmless(target):
    refuse_foreign_code(
        Config(
            {
                "a": {"_target_": "torchvision.transforms.v2.GaussianBlur"},
                "b": {"_target_": "torch.nn.Linear"},
            }
        ),
        "it",
    )
    with pytest.raises(visionrig.UserError, match="--trust-code"):
        refuse_foreign_code(Config({"a": {"steps": [{"_target_": target}]}}), "it")


def test_every_command_refuses_foreign_code_without_running_it(folder):
    with stored_config(folder.path) as config:
        config["model"]["widths"] = {"_target_": "os.mkdir", "path": "ran"}
    for command, *rest in COMMANDS:
        assert "model.widths: os.mkdir" in refusal(command, folder.path, *rest)
    with pytest.raises(visionrig.UserError):
        visionrig.load(folder.path)
    assert not Path("ran").exists()


def test_a_new_run_takes_no_code_from_the_run_that_it_starts_from(folder):
    with stored_config(folder.path) as config:
        config["norm"]["scale"] = {"_target_": "os.mkdir", "path": "ran"}
    assert "init_from" in refusal("train", *TINY, f"init_from={folder.path}")
    assert not Path("ran").exists()


def test_interpolations_in_a_stored_config_stay_text(folder):
    with stored_config(folder.path) as config:
        config["model"]["dropout"] = "${oc.create:{_target_:os.mkdir,path:ran}}"
    for command in ("eval", "rerun", "export"):
        assert "model.dropout=${oc.create" in refusal(command, folder.path)
    assert not Path("ran").exists()


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_hostile_checkpoint_is_refused_without_running(folder):
    folder.update_result(status="interrupted")
    for name in ("best.pt", "last.pt"):
        torch.save({"format": 1, "weights": Hostile()}, folder.checkpoints / name)
    for command, *rest in (each for each in COMMANDS if each != ["rerun"]):
        assert "holds more than tensors" in refusal(command, folder.path, *rest)
    assert not Path("ran").exists()
