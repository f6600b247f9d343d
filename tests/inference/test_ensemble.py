import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from reading import table
from running import TINY, cli, refusal, result, train_task
from sklearn.metrics import log_loss

import visionrig

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("jobs_here")]
PHOTOS = [*TINY, "dataset=folder", "dataset.root=photos", "split.test_size=0.25"]


@pytest.fixture
def photos():
    samples.class_folders(Path("photos"), "abc", each=12, photos=True)
    return sorted(map(str, Path("photos").rglob("*.jpg")))


def probabilities(model, files):
    suffixes = "", "_2", "_3"
    rows = model.predict(files)
    by_name = [{row[f"label{end}"]: row[f"confidence{end}"] for end in suffixes} for row in rows]
    return np.array([[row[name] for name in model.classes] for row in by_name])


def evaluated(*arguments):
    cli("eval", *arguments, "--out", "scores.json")
    return json.loads(Path("scores.json").read_text())


def test_labels_are_the_mean_of_members_that_prepare_their_images_differently(photos):
    runs = [
        visionrig.run([*PHOTOS, *more]).dir
        for more in (["image_size=16"], ["image_size=24", "task.tta=flip"])
    ]
    mean = np.mean([probabilities(visionrig.load(run), photos) for run in runs], axis=0)
    np.testing.assert_allclose(probabilities(visionrig.load(runs), photos), mean, atol=2e-6)

    tested = [line for line in table(runs[0] / "predictions.csv") if line["part"] == "test"]
    rows = [photos.index(f"photos/{line['path']}") for line in tested]
    loss = log_loss([line["true_label"] for line in tested], mean[rows] / mean[rows].sum(1, keepdims=True))
    predicted_again = evaluated(runs[0], "--with", runs[1], "loader.eval_batch_size=4")
    assert predicted_again["test/loss"] == pytest.approx(loss, abs=1e-4)
    Path("photos").rename("gone")
    assert evaluated(runs[0], "--with", runs[1])["test/loss"] == pytest.approx(loss, abs=2e-3)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_tags_and_numbers_are_the_mean_too(task, reference):
    runs = [reference(task), train_task(task, "seed=1").dir]
    image = samples.save_image(Path("x.png"))
    *members, joint = (visionrig.load(own).predict(image)[0] for own in (*runs, runs))
    numbers = [name for name, value in joint.items() if isinstance(value, float)]
    assert len(numbers) > 1
    for name in numbers:
        assert joint[name] == pytest.approx(np.mean([member[name] for member in members]), abs=1e-4)
    again = evaluated(runs[0], "--with", runs[1], "loader.eval_batch_size=4")
    assert evaluated(runs[0], "--with", runs[1])["val/loss"] == pytest.approx(again["val/loss"], abs=1e-3)


def test_masks_are_the_likeliest_class_of_the_mean(reference):
    runs = [reference("segmentation"), train_task("segmentation", "seed=1").dir]
    image = samples.save_image(Path("x.png"), 37, 50)
    models = list(map(visionrig.load, runs))
    chances = [next(model.map_images(image, model.task.compute_outputs))[2] for model in models]
    assert np.array_equal(
        visionrig.load(runs).predict(image)[0]["mask"], torch.stack(chances).mean(0).argmax(0)
    )


@pytest.mark.parametrize("task", ["segmentation", "detection", "instances", "keypoints"])
def test_a_run_and_its_copy_score_as_the_run_does(task, reference):
    run = reference(task)
    copy = shutil.copytree(run, "copy")
    joint = evaluated(run, "--with", copy, *["task.tta=none"] * (task == "segmentation"))
    assert joint == pytest.approx({name: result(run)["metrics"][name] for name in joint}, abs=1e-3)


def test_kept_boxes_are_fused_as_new_ones_are():
    runs = [
        train_task(
            "instances",
            "task=detection",
            "model=vit_detector",
            "aug=whole",
            "trainer.max_steps=40",
            "optimizer.lr=0.02",
            f"seed={seed}",
        ).dir
        for seed in (0, 1)
    ]
    kept = evaluated(runs[0], "--with", runs[1])
    assert kept["val/map"] > 0
    assert kept == pytest.approx(evaluated(runs[0], "--with", runs[1], "loader.eval_batch_size=4"), abs=1e-6)


def test_a_sweep_stands_for_its_best_row_and_its_folds_give_one_table(photos, capsys):
    folds = (
        "split=kfold",
        "split.folds=3",
        "split.fold=0,1,2",
        "trainer.epochs=1,2",
        "image_size=16",
        "name=s",
    )
    cli("train", "-m", *PHOTOS[:-1], *folds)
    epochs = table("outputs/s/report.csv")[0]["trainer.epochs"]
    runs = list(Path("outputs/s").glob(f"*epochs-{epochs}_*"))
    held_out = {
        line["path"]: line for run in runs for line in table(run / "predictions.csv") if line["part"] == "val"
    }
    lines = table("outputs/s/out_of_fold.csv")
    assert len(runs) == 3 and sorted(line["path"] for line in lines) == sorted(held_out) and len(lines) == 36
    for line in lines:
        own = held_out[line["path"]]
        assert float(line[f"confidence_{own['label']}"]) == pytest.approx(float(own["confidence"]), abs=1e-3)
    accuracy = np.mean([line["label"] == line["true_label"] for line in lines])
    assert f"Out of fold, the best row has val/top1 {accuracy:.4f}" in capsys.readouterr().out
    assert evaluated("outputs/s")["val/top1"] == pytest.approx(accuracy)

    mean = np.mean([probabilities(visionrig.load(run), photos) for run in runs], axis=0)
    np.testing.assert_allclose(probabilities(visionrig.load("outputs/s"), photos), mean, atol=2e-6)
    assert "one model, and not an ensemble" in refusal("embed", "outputs/s", "photos")


def test_runs_that_do_not_go_together_are_refused(reference):
    image = samples.save_image(Path("x.png"))
    labels = reference("classification")
    assert "same kinds of target" in refusal("predict", labels, image, "--with", reference("regression"))
    assert "cannot form an ensemble" in refusal("predict", labels, image, "--with", reference("reid"))
    other = train_task("classification", "dataset.classes=[0,1]").dir
    assert "same classes" in refusal("eval", labels, "--with", other)


def test_confidences_are_calibrated_and_views_are_averaged(photos):
    run = visionrig.run([*PHOTOS, "image_size=16"]).dir
    model = visionrig.load(run, device="cpu")
    temperature = result(run)["chosen"]["confidence_temperature"]
    with torch.no_grad():
        images = torch.stack(list(map(model.preprocess, photos)))
        logits, mirrored = model.model(images), model.model(images.flip(3))
    averaged = (logits.softmax(1) + mirrored.softmax(1)).log()
    assert temperature != 1
    for loaded, expected in (
        (model, logits / temperature),
        (visionrig.load(run, calibrated=False), logits),
        (visionrig.load(run, ["task.tta=flip"]), averaged / temperature),
    ):
        np.testing.assert_allclose(probabilities(loaded, photos), expected.softmax(1), atol=1e-5)


def test_predict_marks_an_image_that_is_unlike_the_runs_own(capsys):
    rng = np.random.default_rng(0)
    for number in range(90):
        Path(f"grey/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = rng.normal(100 + 40 * (number % 2), 20, (16, 16, 1)).clip(0, 255).repeat(3, 2)
        Image.fromarray(pixels.astype(np.uint8)).save(f"grey/{number % 2}/{number}.png")
    run = visionrig.run([*TINY, "dataset=folder", "dataset.root=grey", "channels=3"]).dir
    Image.new("RGB", (16, 16), "red").save("red.png")
    cli("predict", run, "grey", "red.png", "--out", "out.csv")
    *own, red = (line["unfamiliar"] for line in table("out.csv"))
    assert red == "True" and own.count("True") <= 4
    assert "Unlike the training images" in capsys.readouterr().err
