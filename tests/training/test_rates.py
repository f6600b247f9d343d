"""torch's schedulers, beside a plain loop that steps them."""

import pytest
import script
import torch
from running import TINY, assert_resumes_exactly, refusal, rows
from torch.optim import lr_scheduler

import visionrig
from visionrig.config.overrides import format_value

PLAIN = [*TINY, "trainer.epochs=5", "trainer.log_every=1"]
EPOCHS, STEPS = 5, 6
PREFIX = "torch.optim.lr_scheduler."


def overrides(name, settings):
    return [
        f"schedule._target_={PREFIX}{name}",
        *(f"+schedule.{key}={format_value(own)}" for key, own in settings.items()),
    ]


def optimizer():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.05, momentum=0.9)


def plain_rates(scheduler, period):
    rates = []
    for step in range(1, EPOCHS * STEPS + 1):
        rates.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        if step % period == 0 and step < EPOCHS * STEPS:
            scheduler.step()
    return rates


def logged_rates(folder):
    return {row["step"]: row["lr"] for row in rows(folder)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "given", "supplied"),
    [
        ("MultiStepLR", {"milestones": [1, 3], "gamma": 0.5}, {}),
        ("CosineAnnealingLR", {}, {"T_max": EPOCHS}),
        ("CosineAnnealingWarmRestarts", {"T_0": 4, "T_mult": 2, "interval": "step"}, {}),
        ("OneCycleLR", {"max_lr": 0.1, "interval": "step"}, {"total_steps": EPOCHS * STEPS}),
        ("CyclicLR", {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 4, "interval": "step"}, {}),
    ],
)
def test_a_scheduler_gives_torchs_own_rates_and_resumes(name, given, supplied, monkeypatch):
    folder = assert_resumes_exactly(monkeypatch, [*PLAIN, *overrides(name, given)], step=14)
    arguments = {key: value for key, value in given.items() if key != "interval"}
    scheduler = getattr(lr_scheduler, name)(optimizer(), **arguments, **supplied)
    assert logged_rates(folder) == dict(
        enumerate(plain_rates(scheduler, 1 if "interval" in given else STEPS), 1)
    )


@pytest.mark.slow
def test_schedulers_can_be_joined_or_come_from_a_function(monkeypatch):
    parts = [
        {"_target_": f"{PREFIX}LinearLR", "total_iters": 2},
        {"_target_": f"{PREFIX}ExponentialLR", "gamma": 0.5},
    ]
    joined = visionrig.run([*PLAIN, *overrides("SequentialLR", {"schedulers": parts, "milestones": [2]})]).dir
    own = optimizer()
    both = [lr_scheduler.LinearLR(own, total_iters=2), lr_scheduler.ExponentialLR(own, 0.5)]
    assert list(logged_rates(joined).values()) == plain_rates(
        lr_scheduler.SequentialLR(own, both, [2]), STEPS
    )

    made = assert_resumes_exactly(
        monkeypatch, [*PLAIN, "schedule=torch", "schedule._target_=script.warming_up"], 14
    )
    assert list(logged_rates(made).values()) == plain_rates(script.warming_up(optimizer()), STEPS)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "metric"), [("min", "val/loss"), ("max", "val/top1")])
def test_a_plateau_lowers_the_rate_as_in_torch(mode, metric, monkeypatch):
    settings = {"mode": mode, "patience": 0, "factor": 0.5, "threshold": 0.5}
    folder = assert_resumes_exactly(monkeypatch, [*PLAIN, *overrides("ReduceLROnPlateau", settings)], step=20)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer(), **settings)
    for row in rows(folder):
        assert row["lr"] == scheduler.optimizer.param_groups[0]["lr"]
        if metric in row:
            scheduler.step(row[metric])
    assert rows(folder)[-1]["lr"] < 0.05


@pytest.mark.parametrize(
    ("name", "settings", "more", "message"),
    [
        ("StepLR", {}, [], "add +schedule.step_size="),
        ("StepLR", {"step_size": 1, "interval": "batch"}, [], "epoch or step"),
        ("StepLR", {"step_size": 1, "monitor": "loss"}, [], "only ReduceLROnPlateau"),
        ("OneCycleLR", {"max_lr": 1}, [], "counts in steps"),
        ("OneCycleLR", {"max_lr": 1, "total_steps": 30, "interval": "epoch"}, [], "change schedule.interval"),
        ("OneCycleLR", {"max_lr": 1, "total_steps": 9, "interval": "step"}, [], "would get 30"),
        ("ReduceLROnPlateau", {}, ["split=none"], "needs validation images"),
        ("ReduceLROnPlateau", {"monitor": "top1"}, [], "does not suit val/top1"),
        ("ReduceLROnPlateau", {"monitor": "los"}, [], "Did you mean 'loss'"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(name, settings, more, message):
    assert message in refusal("train", *PLAIN, *overrides(name, settings), *more)
