"""A Compose of albumentations as a step."""

import albumentations as alb
import numpy as np
import pytest
import script
import torch
from running import BRIEF, assert_resumes_exactly, outcome, refusal, setup_of

import visionrig

SCENES = [*BRIEF.split(), "dataset._target_=script.Scenes"]
TRAIN = "+aug.train._target_=script.albumentations_compose"
EVAL = "+aug.eval._target_=script.albumentations_compose"


def test_its_normalisation_becomes_the_runs():
    feed = setup_of(*SCENES, TRAIN, EVAL, "+aug.eval.random=false").feed
    compose = script.albumentations_compose(random=False)
    expected = torch.stack([compose(image=script.scene(row)[0])["image"] for row in range(4)])
    torch.testing.assert_close(next(feed.evaluation(np.arange(4)).batches()).images, expected)
    assert "is random" in refusal("train", *SCENES, EVAL)


@pytest.mark.slow
def test_a_run_repeats_to_the_bit_with_any_workers(monkeypatch):
    settings = [*SCENES, TRAIN, "model._target_=script.Net"]
    folder = assert_resumes_exactly(monkeypatch, settings)
    assert outcome(visionrig.run([*settings, "loader.workers=2"]).dir) == outcome(folder)
    loader = setup_of(*settings).feed.training(np.zeros(8, np.int64))
    assert len(next(loader.batches()).images.unique(dim=0)) == 8


@pytest.mark.parametrize(
    ("form", "task"),
    [
        ("mask", "segmentation"),
        ("boxes", "detection"),
        ("instances", "instances"),
        ("keypoints", "keypoints"),
    ],
)
def test_targets_move_with_their_pixels(form, task, monkeypatch):
    steps = [
        alb.Resize(64, 48),
        alb.PadIfNeeded(80, 80, fill_mask=255),
        alb.RandomCrop(76, 76),
        alb.RandomRotate90(p=1),
    ]
    compose = alb.Compose([*steps, alb.HorizontalFlip(), alb.ToFloat()], alb.BboxParams("yolo", ["names"]))
    monkeypatch.setattr(script, "train_transform", compose)
    own = f"+dataset.form={form}", f"task={task}", "+aug.train._target_=script.train_transform"
    batch = next(setup_of(*SCENES, *own).feed.training().batches())
    for pixels, target in zip(batch.images, batch.targets, strict=True):
        bright = (pixels.amax(0) > 0.55).numpy()
        rows, columns = np.nonzero(bright)
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        if form == "mask":
            assert np.mean(bright != np.isin(target.mask, (1, 2))) < 0.02
            np.testing.assert_array_equal(target.mask == 255, pixels.amax(0) == 0)
        else:
            np.testing.assert_allclose(target.boxes, [box], atol=1)
        if form == "instances":
            np.testing.assert_allclose(target.extents, [box], atol=1)
        if form == "keypoints":
            assert np.abs(target.points[0, 0] - box.reshape(2, 2)).min(0).max() <= 2


def test_floats_may_be_made_before_the_normalisation_but_no_step_may_follow(monkeypatch):
    steps = [alb.ToFloat(255), alb.Normalize(script.MEAN, script.STD, max_pixel_value=1.0)]
    monkeypatch.setattr(script, "test_transform", alb.Compose(steps))
    own = [*SCENES, "+aug.eval._target_=script.test_transform"]
    images = next(setup_of(*own).feed.evaluation(np.arange(1)).batches()).images
    expected = script.test_transform(image=script.scene(0)[0])["image"]
    np.testing.assert_allclose(images[0].permute(1, 2, 0), expected, atol=1e-5)
    for more, message in (
        ([*steps, alb.CenterCrop(8, 8)], "after its Normalize"),
        ([alb.ColorJitter(p=1)], "is random"),
    ):
        monkeypatch.setattr(script, "test_transform", alb.Compose(more))
        assert message in refusal("train", *own)
