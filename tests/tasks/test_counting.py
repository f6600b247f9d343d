from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import setup_of

import visionrig
from visionrig.lifecycle.start import prepare_task
from visionrig.models import dense
from visionrig.tasks.counting import density

SMALL = ["dataset=shanghaitech", "image_size=16", "model.widths=[4]", "model.dilated=[4]", "loader.workers=0"]
sides = st.integers(1, 40)


@given(sides, sides, sides, sides)
def test_tiling_and_stitching_is_exact(height, width, tall, wide):
    images = torch.randn(2, 3, height, width)
    tiles = dense.cut(images, [tall, wide])
    assert tiles.shape == (2 * -(-height // tall) * -(-width // wide), 3, tall, wide)
    assert torch.equal(tiles[0, :, :height, :width], images[0, :, :tall, :wide])
    assert torch.equal(dense.stitch(tiles, (height, width)), images)


@given(sides, sides, st.integers(0, 50), st.floats(0.3, 20))
def test_a_density_map_keeps_the_count_within_the_real_pixels(height, width, count, sigma):
    points = np.random.default_rng(count).uniform(0, (width - 1, height - 1), (count, 2)).astype(np.float32)
    points[:1] = 0
    real = torch.zeros(48, 48, dtype=torch.bool)
    real[:height, :width] = True
    found = density(points, real, sigma)
    assert found.sum().item() == pytest.approx(count, rel=1e-4)
    assert not found[~real].any()


def test_away_from_the_edge_it_is_scipys_gaussian():
    spike = np.zeros((40, 50))
    spike[18, 31] = 1
    found = density(np.float32([[31, 18]]), torch.ones(40, 50, dtype=torch.bool), 3)
    np.testing.assert_allclose(found, scipy.ndimage.gaussian_filter(spike, 3, truncate=6), atol=1e-6)


def test_padding_is_left_out_of_the_loss_and_the_count():
    setup = setup_of(*SMALL)
    task, data = prepare_task(setup, fresh=True), setup.feed.data
    task.model.head.weight.data[:], task.model.head.bias.data[:] = 0, 2  # 2 things for each 100 pixels
    batch = next(setup.feed.training().batches())
    areas = data.images.sizes[batch.rows].prod(1)
    assert areas.sum() < batch.images[:, 0].numel()
    assert [len(each.points) for each in batch.targets] == [
        len(data.targets[row].points) for row in batch.rows
    ]
    empty = replace(batch, targets=[replace(each, points=each.points[:0]) for each in batch.targets])
    values = task(empty, 0)
    assert (values["loss"].item(), values["mae"].item()) == pytest.approx((4, areas.mean() * 0.02))
    with torch.no_grad():
        records = task.observe(next(setup.feed.evaluation(batch.rows).batches()), True)
    np.testing.assert_allclose(records["guessed"], areas * 0.02, rtol=1e-6)


@pytest.mark.slow
def test_predicted_counts_give_the_logged_errors(data_dir):
    run = visionrig.run([*SMALL, "trainer.epochs=3", "optimizer.lr=0.02", "trainer.threads=1"])
    rows, data = (
        visionrig.load(run.dir).predict(data_dir / "ShanghaiTech/part_A/test_data"),
        setup_of(*SMALL).feed.data,
    )
    errors = np.array(
        [row["count"] - len(data.targets[n].points) for row, n in zip(rows, data.rows("test"), strict=True)]
    )
    assert min(row["count"] for row in rows) > 0
    expected = np.abs(errors).mean(), np.sqrt(np.square(errors).mean())
    assert (run.metrics["test/mae"], run.metrics["test/rmse"]) == pytest.approx(expected, abs=2e-3)
