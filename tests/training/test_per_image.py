from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import TINY, result
from simulating import World
from sklearn.metrics import balanced_accuracy_score

import visionrig
from visionrig.metrics import MacroF1
from visionrig.reports.statistics import Score, estimate
from visionrig.runs.folder import RunFolder
from visionrig.runs.per_image import read_per_image, write_per_image
from visionrig.tasks import Classification
from visionrig.tasks.task import OUTPUTS, TARGETS
from visionrig.training.evaluation import score
from visionrig.training.per_image import per_image_results

pytestmark = pytest.mark.slow


def classified(labels, guesses, units=None):
    """The scores and the per-image results for three classes, with macro F1 as a further metric."""
    task, labels, guesses = (
        Classification(torch.nn.Identity(), "abc"),
        torch.tensor(labels),
        torch.tensor(guesses),
    )
    task.chosen_metrics = {"macro_f1": MacroF1()}
    records = {"label": labels, "guesses": guesses[:, None], "loss": torch.ones(len(labels))}
    records |= {OUTPUTS: torch.eye(3)[guesses], TARGETS: labels}
    scores = score(task, records)
    return scores, per_image_results(
        task, records, scores, np.arange(len(labels)) if units is None else units
    )


def test_intervals_of_metrics_that_are_no_plain_means_hold_the_truth():
    rng, names = np.random.default_rng(0), ("macro_f1", "balanced_accuracy")

    def runs(world):
        labels = rng.choice(3, world.images, p=[0.7, 0.2, 0.1])
        return [
            classified(labels, np.where(each, labels, (labels + 1) % 3)) for each in world.hits(rng, [0.7])[0]
        ]

    shares = np.array([0.7, 0.2, 0.1])
    guessed = 0.7 * shares + 0.3 * np.roll(shares, 1)
    truth, held = {"macro_f1": np.mean(2 * 0.7 * shares / (shares + guessed)), "balanced_accuracy": 0.7}, []
    for found in (runs(World(seeds=3, images=400)) for _ in range(250)):
        means = {
            name: estimate([Score(scores[name], "", each[name]) for scores, each in found]) for name in names
        }
        held.append([abs(means[name].mean - truth[name]) <= means[name].margin for name in names])
    assert all(0.92 <= share <= 0.98 for share in np.mean(held, 0))


def test_balanced_accuracy_varies_as_it_does_in_a_bootstrap():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.8, 0.15, 0.05])
    guesses = np.where(rng.random(600) < 0.9 - 0.2 * labels, labels, (labels + 1) % 3)
    drawn = [
        balanced_accuracy_score(labels[rows], guesses[rows]) for rows in rng.integers(600, size=(200, 600))
    ]
    values = classified(labels, guesses)[1]["balanced_accuracy"]
    assert values.std() / 600**0.5 == pytest.approx(np.std(drawn), rel=0.15)


def test_ten_copies_of_each_patients_image_tell_no_more_than_one():
    labels, guesses = np.random.default_rng(0).integers(3, size=(2, 40))
    once = classified(labels, guesses)[1]
    copied = classified(labels.repeat(10), guesses.repeat(10), np.arange(40).repeat(10))[1]
    for name in ("top1", "macro_f1"):
        assert copied[name] == pytest.approx(once[name].astype(float))


def test_the_scored_images_are_known_by_content_whatever_their_order_and_the_training_images():
    for row in range(12):
        samples.save_image(Path(f"set/{row}.png"), 16, 16, seed=row)
    lines = [f"{row}.png,{'ab'[row % 2]}" for row in range(12)]

    def run(train, val):
        for part, own in (("train", train), ("val", val)):
            Path(f"set/{part}.csv").write_text("\n".join(["path,label", *own]))
        return visionrig.run([*TINY, "dataset=list", "dataset.root=set", "trainer.max_steps=1"]).dir

    first, turned = run(lines[:6], lines[6:]), run(lines[:6], lines[:5:-1])
    assert result(first)["scored"] == result(turned)["scored"] == result(run(lines[:4], lines[6:]))["scored"]
    losses = (read_per_image(RunFolder(each), "val/loss") for each in (first, turned))
    assert next(losses) == pytest.approx(next(losses), rel=1e-5)
    assert result(first)["scored"] != result(run(lines[:6], [*lines[6:-1], "11.png,a"]))["scored"]


def test_right_or_wrong_takes_little_room_and_a_damaged_file_is_no_error():
    folder, hits = RunFolder(Path()), np.random.default_rng(0).random(10_000) < 0.7
    write_per_image(folder, {"test/top1": hits.astype(float)})
    assert Path("per_image.npz").stat().st_size < 2500
    assert (read_per_image(folder, "test/top1") == hits).all()
    Path("per_image.npz").write_bytes(Path("per_image.npz").read_bytes()[:500])
    assert read_per_image(folder, "test/top1") is None
