from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import TINY, cli, refusal, result, setup_of

import visionrig
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.start import prepare_task
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.losses.features import coral, reversed_gradient

DIGITS = [*TINY, "task=adaptation", "dataset=usps", "trainer.epochs=1"]


def test_coral_is_the_distance_between_covariances():
    source, target = torch.randn(9, 5), torch.randn(7, 5) * 2
    expected = np.square(np.cov(source.T) - np.cov(target.T)).sum() / (4 * 5**2)
    assert coral(source, target).item() == pytest.approx(expected, rel=1e-5)


def test_the_reversal_changes_the_gradient_alone():
    features = torch.randn(3, requires_grad=True)
    passed = reversed_gradient(features, 0.3)
    passed.sum().backward()
    assert torch.equal(passed, features)
    assert features.grad.tolist() == pytest.approx([-0.3] * 3)


def test_domains_come_to_one_shape_through_pipelines_of_their_own():
    feed = setup_of(*DIGITS, "+aug@sets.target.aug=shift", "+norm@sets.target.norm=auto").feed
    target = feed.sets["target"]
    assert feed.shape == target.shape == (3, 16, 16)
    assert list(feed.train_pipeline.steps) == []
    assert [key.rpartition(".")[2] for key in target.train_pipeline.steps][-2:] == ["pad", "crop"]
    assert feed.eval_pipeline.normalize.mean != target.eval_pipeline.normalize.mean


@pytest.mark.slow
def test_predict_prepares_images_as_the_target_and_eval_takes_another(data_dir):
    run = visionrig.run([*DIGITS, "+norm@sets.target.norm=imagenet"])
    rows = visionrig.load(run.dir, calibrated=False).predict(data_dir / "mnist_m/mnist_m_test", top_k=10)
    sure = [
        row[key.replace("label", "confidence")]
        for n, row in enumerate(rows)
        for key in row
        if row[key] == str(n)
    ]
    assert -np.log(sure).mean() == pytest.approx(run.metrics["test/loss"], abs=1e-3)
    other = evaluate(StoredRun.open(run.dir, False), ["dataset@sets.target=svhn"])
    assert other["val/loss"] == pytest.approx(run.metrics["val/loss"])
    assert other["test/loss"] != pytest.approx(run.metrics["test/loss"])
    assert "Set sets.target.root" in refusal("eval", run.dir, "dataset=mnist")


@pytest.mark.parametrize(
    ("name", "layer"), [("test_vit", "blocks.0.mlp.fc1"), ("test_convnext", "stages.0.blocks.0.conv_dw")]
)
def test_any_layers_input_can_be_aligned(name, layer):
    model = ["model=timm", f"model.name={name}", "model.pretrained=false", f"task.layer=net.{layer}"]
    setup = setup_of("task=adaptation", "dataset=usps", "image_size=32", "loader.batch_size=2", *model)
    task = prepare_task(setup, fresh=True).train()
    assert task(next(task.stream(setup.feed).batches(0, 1)), 0.5)["domain_loss"] > 0


def test_a_target_without_labels_trains_and_a_changed_one_is_refused(tmp_path):
    samples.class_folders(tmp_path / "loose")
    config = [*DIGITS, "dataset@sets.target=unlabelled", "sets.target.root=loose", "name=run"]
    cli("train", *config)
    assert {key.partition("/")[0] for key in result("outputs/run")["metrics"]} == {"val"}
    samples.save_image(tmp_path / "loose/new.png", 16, 16)
    assert "The data has changed" in refusal("train", *config)


@pytest.mark.slow
def test_a_report_ranks_methods_within_each_target():
    brief = ["trainer.max_steps=1", "name=both"]
    cli("train", "-m", *DIGITS, *brief, "task.method=dann,coral", "dataset@sets.target=svhn,mnist")
    table = [line for line in Path("outputs/both/report.md").read_text().splitlines() if line.startswith("|")]
    assert [cell.strip() for cell in table[0].split("|")[1:4]] == [
        "task.method",
        "dataset@sets.target",
        "verdict",
    ]
    assert sum("best" in line for line in table) == 2
