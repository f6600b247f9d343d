import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchmetrics
from running import BRIEFLY, TASKS, TINY, cli, refusal, result, rows, setup_of, task_settings, train_task
from sklearn import metrics as oracle

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.tasks import Classification

pytestmark = pytest.mark.slow

COUNT = "+metrics.count._target_=plugins.sample_count"


@pytest.mark.parametrize("task", TASKS)
def test_every_task_gives_a_metric_each_sample_once_and_can_monitor_it(task):
    watching = ["task.monitor=count", "+metrics.count.higher_is_better=false", "loader.eval_batch_size=3"]
    settings = [COUNT, "trainer.max_steps=2", *watching]
    run = train_task(task, *settings)
    setup = setup_of(*task_settings(task))
    loaders = prepare_task(setup, fresh=False).evaluation(setup.feed, "val")
    expected = sum(len(each.rows) for each in loaders)
    if task == "segmentation":
        expected = sum((setup.feed.data.targets[row].mask != 255).sum() for row in loaders[0].rows)
    assert run.metrics["val/count"] == rows(run.dir)[-1]["val/count"] == expected
    assert result(run.dir)["monitor"] == {"metric": "count", "higher_is_better": False}


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_scores_are_scikit_learns_of_the_models_own_answers(ranks):
    theirs = {
        "f1": torchmetrics.classification.MulticlassF1Score,
        "accuracy": {"_target_": torchmetrics.Accuracy},
    }
    ours = ["macro_f1", "auroc", "ece", "kappa", "mcc"]
    settings = BRIEFLY | {"loader.eval_batch_size": 7, "trainer.devices": ranks}
    run = visionrig.run(settings | {"metrics": [*ours, theirs]})
    model = visionrig.load(run.dir).model
    images, labels = map(torch.cat, zip(*visionrig.loaders(BRIEFLY).test, strict=True))
    chances = model(images).detach().double().softmax(1)
    guesses = chances.argmax(1)
    expected = {
        "macro_f1": oracle.f1_score(labels, guesses, average="macro"),
        "f1": oracle.f1_score(labels, guesses, average="macro"),
        "accuracy": oracle.accuracy_score(labels, guesses),
        "auroc": oracle.roc_auc_score(labels, chances, multi_class="ovr"),
        "kappa": oracle.cohen_kappa_score(labels, guesses),
        "mcc": oracle.matthews_corrcoef(labels, guesses),
    }
    assert {name: run.metrics[f"test/{name}"] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("ranks", [1, 2])
def test_with_masks_each_pixel_is_a_sample(ranks):
    theirs = [f"+metrics.{name}._target_=torchmetrics.{name}" for name in ("Accuracy", "CohenKappa")]
    run = train_task(
        "segmentation", "metrics=kappa", *theirs, f"trainer.devices={ranks}", "trainer.max_steps=2"
    )
    assert run.metrics["test/Accuracy"] == pytest.approx(run.metrics["test/pixel_accuracy"])
    assert run.metrics["test/CohenKappa"] == pytest.approx(run.metrics["test/kappa"], abs=1e-6)


def test_a_function_of_too_many_pixels_is_refused(monkeypatch):
    monkeypatch.setattr("visionrig.checks.task._MOST_KEPT", 1000)
    with pytest.raises(visionrig.UserError, match="Use a torchmetrics class"):
        train_task("segmentation", "metrics=auroc")


def test_torchmetrics_scores_boxes_pixels_and_two_classes():
    boxes = train_task("detection", "+metrics.map_50._target_=torchmetrics.detection.MeanAveragePrecision")
    assert boxes.metrics["val/map_50"] == pytest.approx(boxes.metrics["val/ap50"], abs=1e-6)
    pixels = train_task("autoencoder", "+metrics.error._target_=torchmetrics.MeanSquaredError")
    assert pixels.metrics["val/error"] == pytest.approx(pixels.metrics["val/mse"])
    binary = "+metrics.area._target_=torchmetrics.classification.BinaryAUROC"
    two = visionrig.run([*TINY, "dataset.classes=[0,1]", "metrics=auroc", binary])
    assert two.metrics["test/area"] == pytest.approx(two.metrics["test/auroc"])


def test_a_monitored_metric_picks_the_checkpoint_in_its_own_direction_and_is_a_column(jobs_here):
    watching = ["trainer.epochs=4", "metrics=[ece,mcc]", "task.monitor=ece"]
    cli("train", "-m", *TINY, *watching, "seed=0,1", "name=s")
    errors = []
    for job in Path("outputs/s").glob("seed-*"):
        errors.append(min(row["val/ece"] for row in rows(job)))
        assert result(job)["metrics"]["val/ece"] == errors[-1]
    assert "| val ece | test ece | val mcc | test mcc |" in Path("outputs/s/report.md").read_text()
    (row,) = csv.DictReader(Path("outputs/s/report.csv").read_text().splitlines())
    assert float(row["val_mean"]) == pytest.approx(np.mean(errors))


def test_a_search_minimises_a_metric_for_which_lower_is_better(jobs_here):
    import optuna

    searching = ["search=optuna", "optimizer.lr=interval(0.01,0.1)", "hydra.sweeper.n_trials=2", "name=s"]
    cli("train", *TINY, "trainer.max_steps=2", "metrics=ece", "task.monitor=ece", *searching)
    study = optuna.load_study(study_name="visionrig", storage="sqlite:///outputs/s/study.db")
    assert study.best_value == visionrig.results("outputs/s")["val/ece"].min()


def test_eval_computes_a_metric_that_the_run_did_not_have():
    cli("eval", visionrig.run(TINY).dir, "metrics=[ece]", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text()) == visionrig.run([*TINY, "metrics=ece"]).metrics


def test_a_metric_without_a_value_is_left_out_and_is_no_divergence(capsys):
    run = visionrig.run(BRIEFLY | {"metrics": {"void": lambda outputs, targets: float("nan")}})
    assert "val/void" not in run.metrics
    assert "metrics.void is nan" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("task.monitor=ece", "unless you add metrics=ece"),
        ("metrics=ece task.monitor=eec", "any name in `metrics`"),
        (f"{COUNT} task.monitor=count", "+metrics.count.higher_is_better=true"),
        (f"{COUNT} +metrics.count.higher_is_better=up", "higher_is_better=up is not valid"),
        ("+metrics.top5._target_=plugins.sample_count", "name of one of the task's own"),
        ("+metrics._target_=plugins.sample_count", "holds its entries by name"),
        ("+metrics.m._target_=torchmetrics.ConfusionMatrix", "must give one number"),
        ("+metrics.m._target_=torchmetrics.classification.BinaryAUROC", "for two classes"),
        ("+metrics.m._target_=torchmetrics.MeanSquaredError", "cannot score this task's outputs"),
        ("task=autoencoder metrics=kappa", "Autoencoding makes none"),
        ("task=autoencoder task.monitor=pnsr", "Did you mean 'psnr'"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused_before_training(settings, message, tmp_path):
    assert message in refusal("train", *TINY, *settings.split())
    assert not list(tmp_path.glob("outputs/*"))


def test_a_task_that_gives_nothing_to_metrics_is_refused():
    class Silent(Classification):
        def for_metrics(self, outputs, targets):
            return {}

    with pytest.raises(visionrig.UserError, match=r"must include self\.for_metrics"):
        visionrig.run(BRIEFLY | {"task": Silent, "metrics": "ece"})
