import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from running import (
    BRIEFLY,
    OFFLINE,
    TINY,
    cli,
    fit,
    killed_at,
    outcome,
    result,
    rows,
    setup_of,
    task_settings,
    weights,
)

import visionrig
from visionrig.callbacks.callback import HOOKS
from visionrig.lifecycle.start import prepare_task
from visionrig.runs.checkpoints import weights_sha256

pytestmark = pytest.mark.slow

RESTLESS = [
    *TINY,
    "task._target_=plugins.Scripted",
    "+callbacks.restless._target_=plugins.Restless",
    "+loss._target_=plugins.Tempered",
    "+aug.after_norm.blend._target_=plugins.Blend",
    "callbacks=grad_norm",
    "metrics=ece",
    "trainer.epochs=4",
    "trainer.log_every=2",
    "trainer.checkpoint_every=3",
    "trainer.ema=0.9",
]


def test_the_hooks_come_in_lightnings_order_with_its_counts():
    calls = []

    def noting(hook):
        return lambda self, state: calls.append((hook.removeprefix("on_"), state.step, state.epoch))

    spy = type("Spy", (visionrig.Callback,), {hook: noting(hook) for hook in HOOKS})
    visionrig.run(BRIEFLY | {"callbacks": spy, "trainer.accumulate": 6, "trainer.validate_every": 2})
    assert calls == [
        ("train_start", 0, 0),
        ("before_optimizer_step", 0, 0),
        ("train_batch_end", 1, 0),
        ("train_epoch_end", 1, 0),
        ("before_optimizer_step", 1, 1),
        ("train_batch_end", 2, 1),
        ("validation_end", 2, 1),
        ("train_epoch_end", 2, 1),
        ("train_end", 2, 1),
    ]


@pytest.mark.parametrize(
    "task", ["classification", "linear_probe", "mean_teacher", "continual", "autoencoder"]
)
def test_watching_changes_no_bit(task, reference):
    """These have dropout, a frozen backbone, a second network, gradients of their own and random codes."""
    watched = fit(*task_settings(task), "callbacks=[grad_norm,time_budget]")
    assert weights_sha256(watched.state_dict()) == result(reference(task))["weights_sha256"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_gradients_norm_is_unscaled_and_unclipped(precision):
    setup = setup_of(*TINY)
    task = prepare_task(setup, fresh=True).train()
    task(next(setup.feed.training().batches()), 0.0)["loss"].backward()
    expected = torch.cat([each.grad.flatten() for each in task.parameters()]).norm().item()
    settings = ["callbacks=grad_norm", "trainer.clip_norm=0.001", "trainer.max_steps=1"]
    run = visionrig.run([*TINY, *settings, f"trainer.precision={precision}"])
    assert rows(run.dir)[0]["grad_norm"] == pytest.approx(expected, rel=0.05)


@pytest.mark.posix
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stateful_callback_and_a_loss_with_parameters_survive_kills_at_random_steps(ranks, monkeypatch):
    settings, chance = [*RESTLESS, f"trainer.devices={ranks}"], random.Random(ranks)
    unbroken = visionrig.run(settings)
    faults = [
        f"{chance.choice(['step', 'hook'])}:{chance.randint(2, 6)}:SIGKILL"
        for _ in range(2 if ranks == 1 else 1)
    ]
    for fault in [*faults, "validation:2:SIGKILL", "final:1:SIGKILL"]:
        Path("faulted").unlink(missing_ok=True)
        if ranks == 1:
            killed_at(fault, "train", *settings, "name=cut")
        else:
            with monkeypatch.context() as patch, pytest.raises(visionrig.UserError, match="died"):
                patch.setenv("FAULT", f"{fault}:{chance.randrange(2)}".replace("step:", "hook:"))
                patch.setattr("visionrig.lifecycle.start.check_loss_is_used", lambda *_: None)
                patch.setattr("visionrig.lifecycle.start.check_metrics_are_scored", lambda *_: None)
                visionrig.run([*settings, "name=cut"])
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(unbroken.dir)
    assert {"trend", "started", "grad_norm"} <= set(rows(unbroken.dir)[0])
    assert unbroken.metrics["final trend"] > 0


@pytest.mark.parametrize(
    ("hook", "steps"),
    [
        ("on_before_optimizer_step", 1),
        ("on_train_epoch_end", 6),
        ("on_validation_end", 12),
        ("on_train_start", 1),
    ],
)
def test_a_stop_on_any_rank_ends_in_a_validated_and_completed_run(hook, steps):
    def stop(self, state):
        if torch.distributed.get_rank() == 1:
            (state.dir / "note.txt").write_text("from the second rank")
            state.stop()

    stopper = type("Stopper", (visionrig.Callback,), {hook: stop})
    run = visionrig.run(
        BRIEFLY
        | {"callbacks": stopper, "trainer.epochs": 5, "trainer.validate_every": 2, "trainer.devices": 2}
    )
    assert (result(run.dir)["status"], result(run.dir)["steps"], result(run.dir)["best_step"]) == (
        "completed",
        steps,
        steps,
    )
    assert rows(run.dir)[-1]["val/loss"] == run.metrics["val/loss"]
    assert not (run.dir / "note.txt").exists()


@pytest.mark.posix
def test_a_run_that_has_spent_its_time_stays_stopped_after_a_kill():
    settings = [
        "task._target_=plugins.Scripted",
        "callbacks=time_budget",
        "callbacks.time_budget.minutes=1e-9",
    ]
    killed_at("final:1:SIGKILL", "train", *TINY, *settings, "name=cut")
    assert torch.load("outputs/cut/checkpoints/last.pt")["callbacks"]["ranks"][0]["time_budget"]["spent"] > 0
    cli("resume", "outputs/cut", "--trust-code")
    assert (result("outputs/cut")["status"], result("outputs/cut")["steps"]) == ("completed", 1)


@pytest.mark.parametrize("more", [[], ["trainer.devices=2"], ["model._target_=plugins.FrozenBackbone"]])
def test_unfreeze_trains_the_head_alone_and_then_everything(more):
    settings = [
        *(each for each in TINY if "widths" not in each),
        "model=timm",
        *OFFLINE,
        "image_size=32",
        *more,
    ]
    start = prepare_task(setup_of(*settings), fresh=True).state_dict()

    def changed(epochs):
        end = weights(visionrig.run([*settings, "callbacks=unfreeze", f"trainer.epochs={epochs}"]).dir)
        return {name for name in end if not torch.equal(start[name], end[name])}

    assert changed(1) == {"model.net.fc.weight", "model.net.fc.bias"}
    assert changed(2) == set(start)


def test_the_profiler_writes_a_table_and_a_trace_of_its_steps_alone():
    run = visionrig.run([*TINY, "callbacks=profiler"])
    assert "aten::convolution_backward" in (run.dir / "profile.txt").read_text()
    events = json.loads((run.dir / "profile.json").read_text())["traceEvents"]
    assert sum(each.get("name") == "Optimizer.step#SGD.step" for each in events) == 3


def test_every_groups_rate_is_logged():
    row = rows(visionrig.run([*TINY, "optimizer.backbone_lr_scale=0.1", "schedule=constant"]).dir)[0]
    assert sorted({round(row[name], 6) for name in row if name.startswith("lr/")}) == [0.005, 0.05]
    assert row["lr"] == row["lr/0"] == 0.05


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"on_epoch_end": lambda self, state: None}, "Did you mean 'on_train_epoch_end'"),
        ({"on_train_end": lambda self, trainer, module: None}, "must take one argument"),
        ({"state_dict": lambda self: {"best": np.float32(1)}}, "tensors and plain Python values"),
        ({"on_train_start": lambda self, state: state.log("a", torch.ones(2))}, "takes one number"),
        ({"on_train_start": lambda self, state: state.log("train/loss", 1)}, "which the run logs itself"),
        (
            {
                "on_train_start": lambda self, state: state.optimizer.add_param_group(
                    {"params": [torch.ones(1)]}
                )
            },
            "changed the optimiser's groups",
        ),
    ],
)
def test_a_callback_that_would_go_wrong_in_silence_is_refused(members, message):
    with pytest.raises(visionrig.UserError, match=message):
        visionrig.run(BRIEFLY | {"callbacks": type("Faulty", (visionrig.Callback,), members)})
