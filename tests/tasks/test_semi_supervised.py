import csv
import json
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import TINY, cli, refusal, setup_of, train_task
from torch.nn import functional

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.tasks.semi_supervised import MeanTeacher

FEW = [*TINY, "split=few_labels", "split.labels=20", "loader.batch_size=8", "task.ratio=2", "aug=weak_strong"]


def task_and_batch(*overrides):
    setup = setup_of(*FEW, *overrides)
    task = prepare_task(setup, fresh=True).eval()
    return task, next(task.stream(setup.feed).batches(0, 1))


def test_labels_are_balanced_and_follow_the_splits_seed_alone():
    def labelled(*overrides):
        data = setup_of(*FEW, "task=fixmatch", *overrides).feed.data
        assert np.bincount(data.labels[data.rows("train")]).tolist() == [2] * 10
        assert data.labels[data.rows("unlabelled")].tolist() == [-1] * 70
        return data.rows("train").tolist()

    assert labelled() == labelled("seed=1") != labelled("split.seed=1")


@pytest.mark.parametrize(("labels", "message"), [(5, "next number that can is 10"), (100, "has only 9")])
def test_a_budget_that_cannot_be_balanced_is_refused(labels, message):
    assert message in refusal("train", *FEW, "task=fixmatch", f"split.labels={labels}")


@pytest.mark.slow
def test_a_report_ranks_the_methods_against_the_supervised_baseline_but_no_other_task():
    few = ["split=few_labels", "split.labels=20", "aug=none", "trainer.max_steps=1"]
    cli("train", "-m", *TINY, *few, "task=classification,mean_teacher,autoencoder", "name=s")
    verdicts = [
        row["verdict"] for row in csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines())
    ]
    assert sorted(verdicts) == ["best", "best", "cannot tell"]


def test_fixmatchs_loss_is_the_papers():
    task, batch = task_and_batch("task=fixmatch", "task.weight=2")
    labelled, unlabelled = batch.parts
    confidence, guesses = task.model(unlabelled.images).softmax(1).max(1)
    task.threshold = confidence.median().item()
    sure = confidence >= task.threshold
    expected = functional.cross_entropy(task.model(labelled.images), labelled.targets)
    expected += (
        2
        * functional.cross_entropy(
            task.model(unlabelled.views["strong"][sure]), guesses[sure], reduction="sum"
        )
        / 16
    )
    values = task(batch, 0.5)
    assert 0 < values["confident"] == sure.sum() / 16 < 1
    torch.testing.assert_close(values["loss"], expected)


def test_every_weight_gets_a_gradient_in_half_precision():
    task, batch = task_and_batch("task=fixmatch")
    with torch.autocast("cpu", torch.bfloat16):
        loss = task(batch, 0)["loss"]
    loss.backward()
    assert all(parameter.grad is not None for parameter in task.parameters())


@pytest.mark.slow
def test_views_are_of_the_same_images_and_draw_apart_on_the_batched_path():
    plain = ["aug.views.strong.train.randaugment=null", "aug.views.strong.after_norm.cutout=null"]
    _, batch = task_and_batch("task=fixmatch", *plain)
    assert not torch.equal(batch.parts[1].images, batch.parts[1].views["strong"])
    _, batch = task_and_batch("task=fixmatch", *plain, "~aug.train.flip", "aug.train.pad.padding=0")
    assert torch.equal(batch.parts[1].images, batch.parts[1].views["strong"])
    assert not any(pipeline.is_per_image for pipeline in setup_of(*FEW, "task=fixmatch").feed.pipelines)


def test_the_teacher_is_the_students_running_average_and_gives_the_answers():
    task, batch = task_and_batch("task=mean_teacher", "task.decay=0.9")
    before = task.teacher[0].weight.clone()
    task.model[0].weight.data += 1
    task.after_step([batch], 100)
    torch.testing.assert_close(task.teacher[0].weight, before + 0.1)
    assert torch.equal(task.logits(batch.parts[0].images), task.teacher(batch.parts[0].images))


def test_a_folder_of_unlabelled_images_joins_in_and_confidence_is_logged(tmp_path):
    samples.class_folders(tmp_path / "loose", photos=True)
    folder = ["task=fixmatch", "+dataset@sets.unlabelled=unlabelled", "sets.unlabelled.root=loose"]
    run = visionrig.run([*FEW, *folder, "split.labels=null", "task.threshold=0", "loader.workers=0"])
    assert json.loads((run.dir / "metrics.jsonl").read_text().splitlines()[0])["train/confident"] == 1
    setup = setup_of(*FEW, *folder)
    assert len(setup.feed.sets["unlabelled"].data.rows("train")) == 12
    assert list(map(len, next(prepare_task(setup, fresh=True).stream(setup.feed).batches(0, 1)).parts)) == [
        8,
        14,
        2,
    ]


def test_the_teacher_makes_its_targets_in_training_mode_and_is_scored_in_evaluation_mode(monkeypatch):
    """The authors' code calls `ema_model.train()`, so that the teacher has noise of its own."""
    modes, logits = set(), MeanTeacher.logits

    def watched(task, images):
        modes.add((task.model.training, task.teacher.training))
        return logits(task, images)

    monkeypatch.setattr(MeanTeacher, "logits", watched)
    train_task("mean_teacher", "trainer.max_steps=1")
    assert modes == {(True, True), (False, False)}
