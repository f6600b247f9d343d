import numpy as np
import pytest
import torch
from running import cli, setup_of
from torch.distributions import Normal, kl_divergence

import visionrig
from visionrig.lifecycle.start import prepare_task

SMALL = ["task=autoencoder", "dataset=svhn", "image_size=[15,18]", "model.widths=[4,4]", "trainer.threads=1"]


@pytest.mark.slow
def test_errors_are_those_of_pixels_whatever_the_norm_and_export_draws_the_same():
    run = visionrig.run([*SMALL, "norm=bgr255", "trainer.max_steps=2"])
    feed = setup_of(*SMALL, "norm=none").feed
    pixels = next(feed.evaluation(feed.data.rows("test")).batches()).images
    cli("export", run.dir, "--out", "model.pt2")
    errors = (
        (torch.export.load("model.pt2").module()(pixels) - pixels).square().mean((1, 2, 3)).detach().numpy()
    )
    assert run.metrics["test/mse"] == pytest.approx(errors.mean(), rel=1e-4)
    assert run.metrics["test/psnr"] == pytest.approx(np.mean(10 * np.log10(1 / errors)), rel=1e-4)
    (row,) = visionrig.load(run.dir).predict(feed.data.images.open(feed.data.rows("test")[0]))
    assert (row["reconstruction"].size, row["code"].shape) == ((18, 15), (32,))
    assert row["mse"] == pytest.approx(errors[0], rel=1e-4)


def test_the_variational_loss_is_the_evidence_bound_and_only_training_samples():
    setup = setup_of(*SMALL, "model.variational=true", "task.beta=3")
    task, batch = prepare_task(setup, fresh=True), next(setup.feed.training().batches())
    _, mean, log_variance = task.model(batch.images)
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    values = task.eval()(batch, 0)
    torch.testing.assert_close(values["kl"], expected)
    torch.testing.assert_close(values["loss"], values["mse"] + 3 * expected / (3 * 15 * 18))
    assert task(batch, 0)["mse"] == values["mse"] != task.train()(batch, 0)["mse"]


def test_unlabelled_images_are_trained_on_and_an_earlier_run_carries_over_whole():
    setup = setup_of(*SMALL, "dataset=stl10", "dataset.unlabelled=true", "split=none")
    assert len(prepare_task(setup, fresh=True).stream(setup.feed).rows) == 40 + 7
    run = visionrig.run([*SMALL, "trainer.max_steps=1"])
    started = prepare_task(setup_of(*SMALL, "dataset=cifar10", f"init_from={run.dir}"), fresh=True)
    torch.testing.assert_close(started.state_dict(), torch.load(run.dir / "checkpoints/best.pt")["weights"])
