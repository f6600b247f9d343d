"""Large images: learnt from tiles, and answered through tiles that are joined again."""

import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import plugins
import pytest
import samples
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from objects import instances_of, pixels_of
from PIL import Image
from running import BRIEF, cli, outcome, refusal, result, setup_of, signal_in_step, task_settings

import visionrig
from visionrig.data.loading.tiled import TiledImage
from visionrig.data.stores.images import OneImage
from visionrig.data.tiles import OVERLAP, TileImages, tile_corners
from visionrig.data_override import for_training
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.tasks import Detection
from visionrig.tasks.tiles import join_objects

sides = st.tuples(st.integers(5, 300), st.integers(5, 300))


@pytest.fixture
def few_guesses(monkeypatch):
    """An untrained detector would give a hundred objects for each tile, each with its mask or its points."""
    monkeypatch.setattr(Detection, "study", staticmethod(lambda feed: {"most_boxes": 8}))


@given(sides, st.tuples(st.integers(20, 90), st.integers(20, 90)))
def test_tiles_cover_the_image_and_overlap(size, tile):
    for starts, side, length in zip(tile_corners(size, tile).T, size, tile, strict=True):
        starts = np.unique(starts)
        assert (starts[0], starts[-1] + length) == (0, max(side, length))
        assert (np.diff(starts) <= length * (1 - OVERLAP) + 1).all()


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_the_pieces_that_perfect_tiles_see_join_into_the_true_objects(seed):
    """The objects lie apart. Some fit into an overlap, and some are larger than a tile."""
    rng, size, tile = np.random.default_rng(seed), (240, 330), (60, 70)
    masks = np.zeros((6, *size), bool)
    for mask, (top, left) in zip(masks, np.mgrid[:240:120, :330:110].reshape(2, -1).T, strict=True):
        height, width = rng.integers(4, (110, 100))
        y, x = rng.integers((120 - height, 110 - width)) + np.array([top, left])
        mask[y : y + height, x : x + width] = True
    store = TileImages.of(OneImage(Image.new("L", size[::-1])), tile, np.array([0]))
    found = []
    for _, top, left in store.places:
        seen = masks[:, top : top + tile[0], left : left + tile[1]]
        seen = seen[seen.any((1, 2))]
        found.append(
            instances_of(seen, [0] * len(seen), scores=np.sort(rng.uniform(0.6, 1, len(seen)))[::-1])
        )
    loader = type("Rows", (), {"rows": np.arange(len(found))})
    joined = join_objects(TiledImage(size, store, loader), found)
    assert sorted(joined.boxes.tolist()) == sorted(instances_of(masks, [0] * 6).boxes.tolist())
    assert (pixels_of(joined).sum(0) == masks.sum(0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segmentation", "counting"])
def test_tiled_and_whole_maps_agree(task):
    """The model sees only a pixel's neighbours, so a tile's answer is wrong only next to its edge."""
    samples.write_instances(Path("set"))
    given = {"task": task, "dataset": "instance_masks", "dataset.root": "set", "model": plugins.Neighbours}
    given |= {"aug": "paired_crop", "image_size": 32, "trainer.max_steps": 3, "loader.workers": 0}
    folder = visionrig.run(given | {"trainer.device": "cpu"}).dir
    whole, tiled = (visionrig.load(folder, device="cpu", trust_code=True) for _ in range(2))
    member = tiled.only_member
    config = member.preprocessing.config.updated(tile_scale=1)
    member.preprocessing = replace(member.preprocessing, config=config, source_size=(512, 512))
    photo = samples.pixels(1, 700, 1100)[0]
    (one,), (other,) = whole.predict(photo), tiled.predict(photo)
    if task == "counting":
        assert other["count"] == pytest.approx(one["count"], rel=1e-4) and one["count"] > 1
    else:
        assert np.mean(np.array(one["mask"]) != np.array(other["mask"])) < 1e-5 and np.ptp(one["mask"])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segmentation", "detection", "instances", "keypoints", "counting"])
def test_a_run_in_tiles_resumes_and_is_used(task, few_guesses, monkeypatch, printed):
    own = ["aug=whole", "image_size=[28,42]", "tile_scale=0.8", "trainer.max_steps=3", "dataset.max_images=8"]
    overrides = [*task_settings(task), *own]
    straight = visionrig.run(overrides).dir
    assert "tiles" in printed() and result(straight)["counts"]["train"] <= 8
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 1, signal.SIGTERM)
        visionrig.run([*overrides, "name=cut"])
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight)
    assert evaluate(StoredRun.open(straight, False), []) == pytest.approx(
        result(straight)["metrics"], abs=1e-4
    )
    photos = [samples.save_image(Path(f"{height}.png"), height, 90) for height in (20, 100)]
    model = visionrig.load(straight, device="cpu")
    for row, photo in zip(model.predict(photos), photos, strict=True):
        assert list(row.values())[-1].size == Image.open(photo).size
    assert len(model.embed(photos)) == 2
    cli("preview", *overrides)
    if task == "counting":  # Its small model is the quickest to export.
        cli("export", straight, "--format", "pt2", "--out", "model.pt2")
        assert json.loads(Path("model.pt2.json").read_text())["tile_scale"] == 0.8


@pytest.mark.slow
def test_two_ranks_share_the_images_that_are_scored_in_tiles(few_guesses):
    own = ["tile_scale=0.8", "trainer.max_steps=2", "trainer.devices=2"]
    folder = visionrig.run([*task_settings("instances"), *own]).dir
    assert evaluate(StoredRun.open(folder, False), []) == pytest.approx(result(folder)["metrics"], abs=1e-3)


@pytest.mark.parametrize("suffix", ["png", "npy"])
def test_a_training_tile_has_its_objects_on_their_pixels(suffix):
    samples.write_instances(Path("set"))
    for file in Path("set/images").iterdir():
        file.unlink()
        is_object = np.array(Image.open(f"set/masks/{file.name}")) > 0
        if suffix == "png":
            Image.fromarray(is_object).save(file)
        else:
            np.save(file.with_suffix(".npy"), np.dstack([is_object * 900.0] * 5))
    overrides = "task=instances dataset=instance_masks dataset.root=set image_size=40 tile_scale=2 norm=none"
    feed = setup_of(*overrides.split(), "split.copies=keep", "loader.workers=0").feed
    pairs = [
        pair for batch in feed.training().batches() for pair in zip(batch.images, batch.targets, strict=True)
    ]
    assert 0 < sum(target.is_empty for _, target in pairs) < len(pairs) / 2
    for image, target in pairs:
        assert (image[0][torch.from_numpy(pixels_of(target).any(0))] > 0.5).all()
    assert sum(target.areas.sum() for _, target in pairs) > 0.8 * sum(
        (image[0] > 0.5).sum() for image, _ in pairs
    )


@pytest.mark.parametrize(
    ("width", "side", "scale"), [(1920, 12, 1), (1920, 24, 0.667), (1920, 60, None), (640, 6, None)]
)
def test_tiles_come_on_where_objects_would_be_too_small_to_see(width, side, scale, printed):
    height = width * 9 // 16
    Path("set/labels").mkdir(parents=True)
    for n in range(3):
        samples.save_image(Path(f"set/images/{n}.jpg"), height, width, seed=n)
        Path(f"set/labels/{n}.txt").write_text(f"0 0.5 0.5 {side / width} {side / height}")
    assert setup_of(*for_training(["data=set", "split=none"], (), "")).config.tile_scale == scale
    assert ("tiles at a scale" in printed()) == bool(scale)


@pytest.mark.slow
@pytest.mark.parametrize("aug", ["whole", "paired_crop"])
def test_a_run_without_tiles_takes_a_large_image_without_large_maps(aug, monkeypatch):
    model = visionrig.load(
        visionrig.run([*task_settings("segmentation"), f"aug={aug}", "trainer.max_steps=1"]).dir
    )
    for module in ("build.preprocessing", "tasks.segmentation"):
        monkeypatch.setattr(f"visionrig.{module}.LARGE", 600**2)
    sizes, softmax = [], torch.Tensor.softmax
    monkeypatch.setattr(
        torch.Tensor, "softmax", lambda self, axis: sizes.append(self[0].numel()) or softmax(self, axis)
    )
    (row,) = model.predict(samples.pixels(1, 600, 800)[0])
    assert row["mask"].size == (800, 600) and max(sizes) <= 512**2


def test_what_tiles_cannot_do_is_refused():
    assert "tile_scale is for" in refusal("train", "dataset=cifar10", "tile_scale=1", *BRIEF.split())
    assert "scored in tiles" in refusal(
        "train", *task_settings("segmentation"), "tile_scale=1", "metrics=kappa"
    )
