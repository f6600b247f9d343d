import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
import timm
import torch
from PIL import Image
from running import TINY, cli, refusal, setup_of, weights
from torch.nn import functional

import visionrig
from visionrig.lifecycle.start import prepare_task

pytestmark = pytest.mark.slow

STUDENT = [*TINY, "task=distillation", "task.teacher=outputs/teacher"]


def test_the_teacher_answers_as_its_own_run_does_and_the_student_outlives_it():
    teacher = visionrig.run([*TINY, "name=teacher", "norm=bgr255", "optimizer.lr=0.001", "model.dropout=0.5"])
    fewer = ["dataset.classes=[3,1]", "split=ids", "split.val=outputs/teacher/predictions.csv"]
    setup = setup_of(*STUDENT, *fewer, "aug=none", "task.weight=0.75", "task.temperature=3")
    task = prepare_task(setup, fresh=True).train()
    batch = next(task.stream(setup.feed).batches(0, 1))
    own, loaded = batch.parts[0], visionrig.load(teacher.dir, device="cpu")
    taught = loaded.model(torch.stack(list(map(loaded.preprocess, own.pictures()))))[:, [3, 1]]
    torch.testing.assert_close(task.loaded_teacher(own.images), taught, atol=1e-4, rtol=1e-4)
    logits, soft = task.model(own.images), (taught / 3).softmax(1)
    divergence = functional.cross_entropy(logits / 3, soft) - functional.cross_entropy(taught / 3, soft)
    expected = 0.25 * functional.cross_entropy(logits, own.targets) + 0.75 * 9 * divergence
    assert task(batch, 0)["loss"].item() == pytest.approx(expected.item(), abs=1e-4)

    student = visionrig.run([*STUDENT, "trainer.ema=0.9"])
    assert set(weights(student.dir)) == {*weights(teacher.dir), "taught_by"}
    shutil.rmtree(teacher.dir)
    cli("eval", student.dir)
    cli("export", student.dir, "--format", "pt2")
    assert "label" in visionrig.load(student.dir).predict(samples.pixels(1))[0]


@pytest.mark.parametrize(("aug", "side"), [("imagenet", 160), ("resize_crop", 32)])
def test_a_timm_teacher_sees_the_students_crops_and_gets_a_head(aug, side, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    for number, file in enumerate(
        sorted(samples.class_folders(Path("photos"), "ab", 6, True).rglob("*.jpg"))
    ):
        coarse = samples.pixels(1, 5, 5, seed=number)[0] // 2 + np.uint8(120 * (file.parent.name == "a"))
        Image.fromarray(coarse).resize((200, 180), Image.Resampling.BICUBIC).save(file)
    settings = f"dataset=folder dataset.root=photos aug={aug} image_size=32 split=none loader.workers=0"
    setup = setup_of(*settings.split(), "task=distillation", "task.teacher=test_vit.r160_in1k")
    task = prepare_task(setup, fresh=True)
    parts = next(task.stream(replace(setup.feed, trains=True)).batches(0, 1)).parts
    small, large = parts[0], parts[-1]
    assert large.images.shape[2:] == (side, side)
    assert (functional.avg_pool2d(large.pixels, side // 32) - small.pixels).abs().mean() < 0.01
    assert task.loaded_teacher(large.images).argmax(1).tolist() == small.targets.tolist()


def test_a_resume_notices_another_teacher():
    visionrig.run([*TINY, "name=teacher"])
    student = visionrig.run([*STUDENT, "name=student"])
    result = student.dir / "result.json"
    result.write_text(result.read_text().replace("completed", "interrupted"))
    shutil.rmtree("outputs/teacher")
    visionrig.run([*TINY, "name=teacher", "seed=1"])
    assert "other weights than when this run began" in refusal("resume", student.dir)


def test_a_teachers_own_code_runs_only_if_trusted_and_a_stored_run_cannot_grant_that():
    visionrig.run([*TINY, "name=teacher", "+aug.train.noise._target_=plugins.Noise"])
    assert "task.trust_code=true" in refusal("train", *STUDENT)
    assert "--trust-code" in refusal("rerun", visionrig.run([*STUDENT, "task.trust_code=true"]).dir)


def test_a_teacher_that_does_not_fit_is_refused():
    visionrig.run([*TINY, "name=teacher", "dataset.classes=[0,1]"])
    assert "does not know the classes" in refusal("train", *STUDENT)
    assert "timm has no model 'resnet1'" in refusal("train", *STUDENT, "task.teacher=resnet1")
    assert "not a run's folder" in refusal("train", *STUDENT, "task.teacher=outputs/none")


def test_a_timm_teacher_with_two_heads_is_refused(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    teacher = "task.teacher=deit_tiny_distilled_patch16_224.fb_in1k"
    assert "does not end in one linear layer" in refusal("train", *STUDENT, teacher)
