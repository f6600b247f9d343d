"""A task with two optimisers."""

import copy

import pytest
import torch
from running import BRIEF, assert_resumes_exactly, fit, rows, setup_of, weights

import visionrig
from visionrig.lifecycle.start import prepare_task

GAN = [
    *BRIEF.split(),
    "dataset._target_=script.Scenes",
    "model._target_=torch.nn.Conv2d",
    "+model.out_channels=3",
    "+model.kernel_size=1",
    "task._target_=script.Adversarial",
    "optimizer._target_=torch.optim.SGD",
    "optimizer.lr=0.1",
    "schedule=constant",
]


def test_two_optimisers_take_turns_as_in_a_plain_loop():
    setup = setup_of(*GAN)
    task = prepare_task(setup, fresh=True)
    start = copy.deepcopy(task.state_dict())
    shared = {name: value for name, value in setup.config.optimizer.arguments.items() if name != "lr"}
    optimizers = {
        "critic": torch.optim.SGD(task.critic.parameters(), 0.01, **shared),
        "generator": torch.optim.SGD(task.model.parameters(), 0.1, **shared),
    }
    for batch in setup.feed.training().batches(0, 7):
        for phase, optimizer in optimizers.items():
            optimizer.zero_grad()
            task(batch, 0, phase)["loss"].backward()
            optimizer.step()
    torch.testing.assert_close(fit(*GAN).state_dict(), task.state_dict())
    assert not any(torch.equal(start[name], value) for name, value in task.state_dict().items())


@pytest.mark.slow
def test_they_resume_and_log_each_phase(monkeypatch):
    scheduler = ["schedule._target_=torch.optim.lr_scheduler.ExponentialLR", "+schedule.gamma=0.5"]
    row = rows(assert_resumes_exactly(monkeypatch, [*GAN, *scheduler], step=5))[-1]
    assert (row["lr/0"], row["lr/1"]) == (0.005, 0.05)
    assert row["train/loss"] == pytest.approx(row["train/critic_loss"] + row["train/generator_loss"])


@pytest.mark.slow
@pytest.mark.posix
def test_two_ranks_learn_what_one_does():
    one, two = (weights(visionrig.run([*GAN, f"trainer.devices={count}"]).dir) for count in (1, 2))
    torch.testing.assert_close(one, two)
