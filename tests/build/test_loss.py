import math

import pytest
import torch
from running import (
    BRIEFLY,
    TASKS,
    TINY,
    cli,
    fit,
    refusal,
    result,
    setup_of,
    task_settings,
    weights,
)
from torch.nn import functional

import visionrig
from visionrig.config.from_python import as_overrides
from visionrig.lifecycle.start import prepare_task
from visionrig.randomness import seeded_by
from visionrig.tasks import Classification

pytestmark = pytest.mark.slow

ON_NUMBERS = ("autoencoder", "counting", "regression")


def first_loss(name, *settings):
    setup = setup_of(*task_settings(name), *settings)
    task = prepare_task(setup, fresh=True).train()
    with seeded_by("step"):
        return task(next(task.stream(setup.feed).batches(0, 2)), 0.0)["loss"].item()


@pytest.mark.parametrize("task", sorted(set(TASKS) - {"detection", "instances", "keypoints"}))
def test_every_task_learns_by_the_chosen_loss(task):
    same, other = ("mse", "l1") if task in ON_NUMBERS else ("cross_entropy", "focal")
    same = {"segmentation": "dice_ce", "multilabel": "bce"}.get(task, same)
    balanced = ["loss.weight=balanced"] if other == "focal" else []
    own, alike, unlike = (
        first_loss(task, *more) for more in ([], [f"loss={same}"], [f"loss={other}", *balanced])
    )
    assert alike == pytest.approx(own, rel=1e-3)
    assert unlike != pytest.approx(own, rel=1e-2)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("detection", "loss=focal", "computes its own"),
        ("classification", "loss=huber", "compares outputs with numbers"),
        ("counting", "loss=focal", "compares outputs with classes"),
        ("segmentation", "loss=focal task.dice=2", "loss=dice_ce has the same"),
        ("classification", "loss=focal loss.gamma=-1", "loss.gamma=-1 is not valid"),
        ("classification", "loss=focal loss.weight=[1,2]", "2 weights, and there are 10"),
        (
            "classification",
            "loss=l1 loss._target_=torch.nn.CrossEntropyLoss +loss.reduction=none",
            "batch's mean",
        ),
        ("classification", "+loss.gamma=1", "needs an option with a _target_"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused_before_training(task, settings, message, tmp_path):
    assert message in refusal("train", f"task={task}", *TASKS[task][0].split(), *settings.split())
    assert not list(tmp_path.glob("outputs/*"))


def test_a_task_that_would_pass_over_the_loss_is_refused():
    class Stubborn(Classification):
        def forward(self, batch, progress):
            return {"loss": self.logits(batch.images).mean()}

    with pytest.raises(visionrig.UserError, match=r"does not call self\.chosen_loss"):
        visionrig.run(BRIEFLY | {"task": Stubborn, "loss": "focal"})


def test_a_loss_without_a_gradient_is_refused():
    def detached(outputs, targets):
        return functional.cross_entropy(outputs, targets).detach()

    with pytest.raises(visionrig.UserError, match="no gradient"):
        visionrig.run(BRIEFLY | {"loss": detached})


def test_label_smoothing_reaches_a_loss_as_its_argument_or_in_its_targets():
    def plain(outputs, targets):
        return functional.cross_entropy(outputs, targets)

    def fitted_weights(given):
        with as_overrides(given, []) as overrides:
            return fit(*overrides).model.state_dict()

    settings = BRIEFLY | {"task.label_smoothing": 0.3, "trainer.max_steps": 3, "aug": "mixup"}
    own = fitted_weights(settings)
    for loss in ("cross_entropy", plain, functional.cross_entropy, torch.nn.CrossEntropyLoss):
        torch.testing.assert_close(fitted_weights(settings | {"loss": loss}), own)


def test_a_losss_parameters_are_trained_saved_and_left_behind_by_init_from():
    settings = [*TINY, "+loss._target_=plugins.Tempered"]
    start = prepare_task(setup_of(*settings), fresh=True).chosen_loss.function.scale
    run = visionrig.run(settings)
    saved = weights(run.dir)
    assert not torch.allclose(saved["chosen_loss.function.scale"], start)
    assert saved["chosen_loss.function.calls"] == 12
    assert math.isfinite(visionrig.run([*TINY, f"init_from={run.dir}"]).metrics["val/loss"])


def test_balanced_weights_are_counted_in_the_training_part_and_stored():
    settings = [*TINY, "loss=cross_entropy", "loss.weight=balanced"]
    data, run = setup_of(*settings).feed.data, visionrig.run(settings)
    counts = torch.bincount(torch.from_numpy(data.labels[data.rows("train")]))
    assert result(run.dir)["facts"]["class_counts"] == counts.tolist()
    cli("eval", run.dir)
