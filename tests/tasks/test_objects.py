"""Instances and keypoints, from the files to the scores and the exported model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from objects import CLASSES, POINTS, cocos_precisions, pixels_of, write_arrows
from PIL import Image
from pycocotools.coco import COCO
from running import BRIEF, cli, edit_json, refusal, result, setup_of, task_settings, weights
from torchvision.transforms.functional import to_tensor

import visionrig
from visionrig.data_override import for_training
from visionrig.lifecycle.start import prepare_task

pytestmark = pytest.mark.slow

LEARNING = (
    "image_size=[48,64] model.widths=[16,16] trainer.max_steps=120 optimizer.lr=0.02 loader.batch_size=4"
)


@pytest.mark.parametrize(
    ("task", "kind", "prefix"), [("instances", "segm", "mask_"), ("keypoints", "keypoints", "keypoint_")]
)
def test_it_learns_and_pycocotools_and_the_exported_model_agree_with_it(task, kind, prefix, data_dir):
    lenient = ["task.sigmas=0.2", "model.mirror=false"] * (task == "keypoints")
    run = visionrig.run([*task_settings(task), *LEARNING.split(), "task.scoring_confidence=0.05", *lenient])
    assert run.metrics[f"test/{prefix}ap50"] > 0.4
    photos = data_dir / "arrows/test"
    cli("predict", run.dir, photos, "task.confidence=0.05", "--format", "coco", "--out", "found.json")
    truth, found = COCO(photos / "_annotations.coco.json"), json.loads(Path("found.json").read_text())
    ids = {image["id"]: int(Path(image["file_name"]).stem) for image in found["images"]}
    guesses = [own | {"image_id": ids[own["image_id"]]} for own in found["annotations"]]
    if task == "instances":  # Keypoints that are written as absent lose their places, and so score less.
        for name, measure in (("mask_map", kind), ("map", "bbox")):
            expected = cocos_precisions(truth, truth.loadRes(guesses), measure)[..., 0]
            assert run.metrics[f"test/{name}"] == pytest.approx(np.nanmean(expected), abs=1e-6)
    else:
        rows = visionrig.load(run.dir, ["task.confidence=0.05"]).predict(photos)
        boxes = [box for row in rows for box in row["boxes"]]
        for guess, box in zip(guesses, boxes, strict=True):
            guess["keypoints"] = [
                box[f"{name}_{part}"] for name in POINTS for part in ("x", "y", "confidence")
            ]
        expected = cocos_precisions(truth, truth.loadRes(guesses), kind, [0.2] * 3)[..., 0]
        assert run.metrics["test/keypoint_map"] == pytest.approx(np.nanmean(expected), abs=1e-6)

    cli("export", run.dir, "task.confidence=0.1")
    files = sorted(photos.glob("*.png"))[:3]
    session = onnxruntime.InferenceSession(run.dir / "model.onnx")
    rows, details = session.run(
        None, {"images": torch.stack([to_tensor(Image.open(file)) for file in files]).numpy()}
    )
    for number, (_, _, objects) in enumerate(visionrig.load(run.dir, ["task.confidence=0.1"]).labels(files)):
        is_own = rows[:, 6] == number
        np.testing.assert_allclose(
            rows[is_own, :6], np.c_[objects.boxes, objects.scores, objects.labels], atol=0.01
        )
        if task == "instances":
            assert (details[is_own] != pixels_of(objects)).sum() <= 2
        else:
            np.testing.assert_allclose(details[is_own, :, :2].clip(0, (64, 48)), objects.points, atol=0.01)
    assert len(rows) >= 3
    rows, details = session.run(None, {"images": np.full((1, 3, 48, 64), 110 / 255, np.float32)})
    assert (rows.shape, len(details)) == ((0, 7), 0)


def test_a_model_that_is_exported_as_a_program_may_find_nothing_too(reference):
    cli("export", reference("instances"), "task.confidence=1", "--format", "pt2", "--out", "model.pt2")
    rows, details = torch.export.load("model.pt2").module()(torch.rand(1, 3, 28, 42))
    assert (rows.shape, len(details)) == ((0, 7), 0)


def training_batch(*settings):
    return next(setup_of(*settings, "loader.workers=0").feed.training().batches())


@pytest.mark.parametrize("task", ["detection", "segmentation", "instances", "keypoints"])
def test_a_mirror_swaps_left_and_right(task, data_dir):
    reader = "coco_masks" if task == "segmentation" else "coco"
    settings = for_training(
        [f"data={data_dir}/arrows", f"task={task}", f"dataset={reader}", "aug=flip"], (), ""
    )
    plain, mirrored = (
        training_batch(*settings, "image_size=[48,64]", f"aug.train.flip.p={p}") for p in (0, 1)
    )
    assert torch.equal(plain.images.flip(3), mirrored.images)
    for before, after in zip(plain.targets, mirrored.targets, strict=True):
        if task == "segmentation":
            assert (np.array([0, 2, 1])[before.mask[:, ::-1]] == after.mask).all()
        else:
            assert (after.labels == 1 - before.labels).all()
        if task == "keypoints":
            np.testing.assert_allclose(
                after.points, before.points[:, [0, 2, 1]] * [-1, 1] + [64, 0], atol=1e-4
            )


@pytest.mark.parametrize(("key", "value"), [("keypoints", ["a", "b", "c"]), ("name", "left hand")])
def test_a_mirror_is_left_out_if_the_pairs_are_not_known(key, value, printed):
    write_arrows(Path("set"), "train", 8)

    def rename(content):
        for category in content["categories"][: 1 if key == "name" else None]:
            category[key] = value

    edit_json("set/train/_annotations.coco.json", rename)
    settings = [
        "task=keypoints",
        "dataset=coco",
        "dataset.root=set",
        "aug=flip",
        "image_size=[48,64]",
        "split=none",
    ]
    plain, mirrored = (training_batch(*settings, f"aug.train.flip.p={p}") for p in (0, 1))
    assert torch.equal(plain.images, mirrored.images)
    np.testing.assert_allclose(plain.targets[0].points, mirrored.targets[0].points, atol=1e-4)
    assert "any mirror is left out" in printed()


@pytest.mark.parametrize("task", ["segmentation", "detection", "counting", "instances", "keypoints"])
def test_a_mosaic_stops_near_the_end_of_a_run(task):
    settings = [
        *task_settings(task),
        "image_size=40",
        "trainer.max_steps=20",
        "loader.batch_size=2",
        "aug=mosaic",
        "~aug.train.jitter",
    ]
    mosaics, plain = (
        list(setup_of(*settings, *more).feed.training().batches(0, 20))
        for more in ([], ["~aug.train.mosaic"])
    )
    are_equal = [torch.equal(one.images, other.images) for one, other in zip(mosaics, plain, strict=True)]
    assert are_equal == [False] * 17 + [True] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("dataset=cifar10 aug=mosaic", "is for masks, objects and points"),
        ("dataset=coco aug=[flip,mosaic]", "must be the first step that draws"),
        (
            "task=instances dataset=coco dataset.root=${data_dir}/arrows model=fcos model.pretrained=false",
            "cannot learn instances",
        ),
        ("task=keypoints dataset=coco", "has keypoints"),
        ("task=keypoints dataset=coco dataset.root=${data_dir}/arrows task.sigmas=[1,2]", "has 2 values"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    assert message in refusal("train", *settings.split(), *BRIEF.split())


def test_data_chooses_keypoints_and_names_instances(data_dir, printed):
    def task_for(*overrides):
        return [own for own in for_training(overrides, (), "") if own.startswith("task=")]

    assert task_for(f"data={data_dir}/arrows") == ["task=keypoints"]
    assert task_for(f"data={data_dir}/arrows", "model=fcos") == ["task=detection"]
    assert "task=instances" not in printed()
    assert task_for(f"data={data_dir}/coco") == ["task=detection"]
    assert "add task=instances" in printed()
    assert setup_of(*task_settings("keypoints")).feed.data.classes == CLASSES


def test_a_run_of_boxes_is_a_start_for_masks_and_those_for_keypoints():
    unscored = ["trainer.max_steps=1", "split=none", "dataset.val=false", "dataset.test=false"]
    earlier = visionrig.run([*task_settings("instances")[1:], "experiment=vit_boxes", *unscored]).dir
    for task in ("instances", "keypoints"):
        run = visionrig.run([*task_settings(task), f"init_from={earlier}", "optimizer.lr=1e-9", *unscored])
        before, after = (weights(own, "best.pt")["model.head.output.weight"] for own in (earlier, run.dir))
        torch.testing.assert_close(before, after)
        earlier = run.dir


def test_a_batch_without_objects_has_a_gradient_for_every_weight():
    setup = setup_of(*task_settings("instances"))
    task, batch = prepare_task(setup, fresh=True).train(), next(setup.feed.training().batches())
    task(replace(batch, targets=[own.only([]) for own in batch.targets]), 0)["loss"].backward()
    assert all(own.grad.isfinite().all() for own in task.parameters() if own.requires_grad)


def test_a_class_gets_only_its_own_points_which_may_lie_beyond_its_box(monkeypatch):
    monkeypatch.setattr("visionrig.models.vit_detector.MOST_GUESSES", 100)  # Some must have a sure point.
    write_arrows(Path("set"), "train", 8)

    def change(content):
        for thing in content["annotations"]:
            left, top, width, height = thing["bbox"]
            thing["bbox"] = [left + width / 4, top + height / 4, width / 2, height / 2]
            thing["keypoints"] = thing["keypoints"] if thing["category_id"] == 1 else []

    edit_json("set/train/_annotations.coco.json", change)
    run = visionrig.run(
        [*task_settings("keypoints"), "dataset.root=set", "split=none", "trainer.max_steps=1"]
    )
    assert result(run.dir)["facts"]["reach"] == 0.5
    (row,) = visionrig.load(run.dir, ["task.confidence=0"]).predict("set/train/0.png")
    left, right = (
        [box["tip_confidence"] for box in row["boxes"] if box["label"] == name] for name in CLASSES
    )
    assert max(left) > max(right) == 0
