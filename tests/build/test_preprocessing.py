import json
import shutil
from pathlib import Path

import pytest
import samples
import timm
import torch
from PIL import Image
from running import TINY, cli, fit, refusal, result, setup_of

import visionrig
from visionrig.build.task import build_task
from visionrig.lifecycle.start import prepare_task
from visionrig.runs.checkpoints import load_file

KEYS = ("image_size", "channels", "interpolation", "crop_fraction")


@pytest.mark.parametrize(
    ("model", "expected", "mean"),
    [
        (["model=timm"], [224, 3, "bicubic", 0.95], 0.485),
        (["model=timm", "model.name=inception_v3.tf_in1k"], [299, 3, "bicubic", 0.875], 0.5),
        (["model=torchvision", "model.name=resnet50"], [224, 3, "bilinear", 224 / 232], 0.485),
        (
            ["model=timm", "image_size=64", "interpolation=nearest", "norm=half"],
            [64, 3, "nearest", 0.95],
            0.5,
        ),
        (["model=timm", "model.pretrained=false", "norm=mnist"], [28, 1, "bilinear", None], 0.1307),
    ],
)
def test_the_user_comes_before_the_weights_and_the_weights_before_the_data(model, expected, mean):
    setup = setup_of("dataset=mnist", *model)
    assert [getattr(setup.config, key) for key in KEYS] == expected
    assert setup.feed.eval_pipeline.normalize.mean[0] == mean
    assert setup.feed.eval_shape == (expected[1], expected[0], expected[0])


def test_predict_and_export_follow_a_swapped_backbone(monkeypatch):
    create, name = timm.create_model, "test_efficientnet_gn.r160_in1k"
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, False, **more))
    brief = ["trainer.max_steps=1", "trainer.threads=1", "loader.workers=0", "optimizer.lr=0.001"]
    run = visionrig.run(["dataset=cub200", "model=timm", f"model.name={name}", *brief])
    known, photo = timm.get_pretrained_cfg(name), samples.save_image(Path("photo.jpg"), 200, 260)
    assert (known.input_size, known.mean) == ((3, 160, 160), (0.5, 0.5, 0.5))
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=known.to_dict()))
    model, expected = visionrig.load(run.dir, device="cpu"), theirs(Image.open(photo))
    torch.testing.assert_close(model.preprocess(photo), expected)

    cli("export", run.dir, "--uncalibrated", "--out", "net.pt2")
    resize, crop = json.loads(Path("net.pt2.json").read_text())["resize"]
    assert (resize["size"], resize["interpolation"], crop["size"]) == (168, "bicubic", 160)
    exported = torch.export.load("net.pt2").module()(expected[None] / 2 + 0.5)
    torch.testing.assert_close(exported, model.model(expected[None]), atol=1e-4, rtol=0)


def test_the_log_says_where_each_value_came_from(capsys):
    setup_of("dataset=mnist", "model=timm", "image_size=64")
    out = capsys.readouterr().out
    assert "image_size=64 from the config" in out
    assert "interpolation=bicubic, crop_fraction=0.95 from the weights of resnet18.a1_in1k" in out
    assert "0.225] from the weights of resnet18.a1_in1k" in out


def pretrained_or_skip():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception:
        pytest.skip("the weights of resnet18.a1_in1k cannot be fetched")


def assert_logits_are_timms(photos):
    theirs = pretrained_or_skip()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=theirs))
    with open("train.txt", "w") as listing:  # noqa: PTH123
        listing.writelines(f"{path} {n % 2}\n" for n, path in enumerate(photos))
    setup = setup_of(
        "experiment=finetune",
        "dataset=list",
        "dataset.train=train.txt",
        "split=none",
        "loader.eval_batch_size=99",
    )
    ours = build_task(
        setup.config, list(map(str, range(1000))), setup.feed.shape, {}, fresh=True
    ).model.eval()
    images = next(setup.feed.evaluation(setup.feed.data.rows("train")).batches()).images
    with torch.no_grad():
        expected = theirs(torch.stack([transform(Image.open(path).convert("RGB")) for path in photos]))
        torch.testing.assert_close(ours(images), expected, rtol=0, atol=1e-3)


def test_pretrained_logits_are_those_of_timms_own_pipeline(tmp_path):
    assert_logits_are_timms(
        [
            samples.save_image(tmp_path / f"{n}.jpg", *size, n)
            for n, size in enumerate([(333, 500), (640, 427), (100, 90)])
        ]
    )


@pytest.mark.realdata
def test_pretrained_logits_on_real_photos_are_timms(real_data):
    assert_logits_are_timms(sorted((real_data / "coco_tiny").rglob("*.jpg"))[:99])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_frozen_backbone_keeps_its_weights_and_statistics(channels):
    before = pretrained_or_skip().state_dict()
    frozen = ["dataset=mnist", "model=timm", "model.freeze=true", "image_size=32", f"channels={channels}"]
    after = fit(*frozen, "trainer.max_steps=2", "trainer.threads=1", "trainer.device=cpu").state_dict()
    changed = {name for name, value in before.items() if not torch.equal(value, after[f"model.net.{name}"])}
    assert changed == {"fc.weight", "fc.bias"} | ({"conv1.weight"} if channels == 1 else set())


def test_an_earlier_runs_weights_and_preprocessing_carry_over_to_new_classes(tmp_path, capsys):
    first = visionrig.run([*TINY, "image_size=24", "norm=half"]).dir
    second = visionrig.run(
        [*TINY, "dataset=cifar100", f"init_from={first}", "optimizer.backbone_lr_scale=0"]
    ).dir
    before, after = (load_file(folder / "checkpoints/best.pt") for folder in (first, second))
    assert torch.equal(before["model.0.weight"], after["model.0.weight"])
    assert result(second)["input"]["train"] == [3, 24, 24]
    assert "mean 0.5, std 0.5 from the run in init_from" in capsys.readouterr().out
    first.rename(tmp_path / "gone")
    cli("rerun", second)
    assert "The weights match" in capsys.readouterr().out
    with pytest.raises(visionrig.UserError, match="another model"):
        visionrig.run([*TINY, "model.widths=[5,8]", "init_from=gone"])


def test_long_photos_are_not_cropped_to_suit_the_weights(tmp_path):
    for name, width in (("long", 700), ("usual", 200)):
        for number in range(8):
            samples.save_image(tmp_path / name / "ab"[number % 2] / f"{number}.jpg", 150, width, seed=number)
    settings = ["dataset=folder", "model=timm", "loader.workers=0"]
    assert setup_of(*settings, "dataset.root=long").config.crop_fraction is None
    assert setup_of(*settings, "dataset.root=usual").config.crop_fraction == 0.95


def test_a_checkpoint_outside_its_run_needs_its_preprocessing_given(reference):
    shutil.copy(reference("classification") / "checkpoints/best.pt", "loose.pt")
    settings = [*TINY, "model.dropout=0.1", "init_from=loose.pt"]
    assert "lies outside a run's folder" in refusal("train", *settings)
    given = "image_size=32 channels=3 interpolation=bilinear crop_fraction=null norm=half"
    prepare_task(setup_of(*settings, *given.split()), fresh=True)


def test_a_given_mean_is_not_replaced_by_that_of_a_compose():
    Path("steps.py").write_text(
        "from torchvision import transforms as T\n"
        "normalized = T.Compose([T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)])\n"
    )
    steps = [f"+aug.{section}._target_=steps.normalized" for section in ("train", "eval")]
    assert "norm says otherwise" in refusal("train", *TINY, "aug=none", *steps, "norm.mean=0.3")
