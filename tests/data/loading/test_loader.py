from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import setup_of

import visionrig
from visionrig.data.loading.order import balanced, batch_spans, repeats
from visionrig.data.stores.images import Files
from visionrig.randomness import Draws

OWN_STEP = "+aug.train.noise._target_=plugins.Noise"
PATHS = {
    "batched": ["dataset=cifar10", "aug=[reflect_jitter,randaugment,erase]"],
    "own step": ["dataset=cifar10", OWN_STEP],
    "reference": ["dataset=cifar10", "aug=[pad_crop,erase]", "loader=reference"],
    "photos": ["dataset=cub200", "aug=imagenet", "image_size=32"],
}


def seen(feed, epoch=0, **settings):
    loader = replace(feed, settings=replace(feed.settings, **settings)).training()
    batches = loader.batches(epoch * len(loader))
    return {
        row: image.numpy().tobytes()
        for batch in batches
        for row, image in zip(batch.rows.tolist(), batch.images, strict=True)
    }


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_an_image_depends_on_seed_and_epoch_but_not_on_workers_batch_size_or_rank(path):
    feed = setup_of(*PATHS[path], "loader.batch_size=4", "loader.workers=0").feed
    state = torch.get_rng_state()
    expected = seen(feed)
    assert torch.equal(state, torch.get_rng_state())
    assert sorted(expected) == feed.data.rows("train").tolist()
    assert (
        list(seen(feed, workers=2).items())
        == list(seen(feed, batch_size=7).items())
        == list(expected.items())
    )
    shares = [seen(replace(feed, rank=rank, world=2)) for rank in (0, 1)]
    assert shares[0] | shares[1] == expected
    assert len(shares[0]) + len(shares[1]) == len(expected)
    for other in (seen(feed, epoch=1), seen(replace(feed, seed=1))):
        assert list(other) != list(expected)
        assert np.mean([other[row] == expected[row] for row in expected]) < 0.1


def test_any_batch_can_be_the_first():
    loader = setup_of("dataset=cifar10", "aug=[pad_crop,mixup]", "loader.batch_size=16").feed.training()
    straight = list(loader.batches(0, 15))
    for start in (1, 6, 11):
        for batch, expected in zip(loader.batches(start, 15), straight[start:], strict=True):
            assert torch.equal(batch.images, expected.images)
            assert torch.equal(batch.targets, expected.targets)


@pytest.mark.parametrize("loader", ["auto", "reference"])
def test_eight_equal_images_get_eight_draws(loader):
    np.savez("equal.npz", x=samples.pixels(1).repeat(8, 0), y=samples.labels(8, 2))
    feed = setup_of(
        "dataset=arrays",
        "dataset.root=equal.npz",
        "aug=pad_crop",
        "aug.train.pad.padding=12",
        "split=none",
        "split.copies=keep",
        f"loader={loader}",
    ).feed
    assert len(set(seen(feed).values())) == 8


def test_loaders_advance_by_epoch_and_validation_is_plain_and_in_order():
    data = visionrig.loaders(["dataset=cifar10", "norm=none", "loader.batch_size=4", "trainer.device=cpu"])
    (first, _), (second, _) = next(iter(data.train)), next(iter(data.train))
    assert not torch.equal(first, second)
    assert first.is_contiguous(memory_format=torch.channels_last)
    source = setup_of("dataset=cifar10").feed.data
    for _ in range(2):
        images, labels = map(torch.cat, zip(*data.val, strict=True))
        assert np.array_equal(
            images.mul(255).round().permute(0, 2, 3, 1), source.images.array[source.rows("val")]
        )
        assert np.array_equal(labels, source.labels[source.rows("val")])
    assert list(visionrig.loaders(["dataset=cifar10", "split=none"]).val) == []


@pytest.mark.parametrize(
    ("count", "options", "sizes"),
    [
        (10, {}, [4, 4, 2]),
        (9, {"least": 2}, [4, 5]),
        (9, {"drop_last": True}, [4, 4]),
        (3, {"drop_last": True}, [3]),
        (8, {}, [4, 4]),
    ],
)
def test_leftover_batches(count, options, sizes):
    assert [end - start for start, end in batch_spans(count, 4, **options)] == sizes


def test_a_balanced_epoch_has_equal_classes_and_fresh_draws_for_repeats():
    labels = np.repeat([0, 2, 5], [80, 7, 3])
    order = balanced(labels, Draws.of(0))
    assert np.bincount(labels[order])[[0, 2, 5]].tolist() == [30, 30, 30]
    assert np.bincount(order)[:80].max() == 1
    assert len(set(zip(order, repeats(order), strict=True))) == 90


@pytest.mark.device(part="augment")
def test_a_small_set_lives_on_a_cuda_device_and_any_device_gives_the_cpus_batches(device):
    feed = setup_of("dataset=cifar10").feed
    loader = replace(feed, device=torch.device(device)).training()
    assert loader.data.images.near(loader.device).is_cuda == (device == "cuda")
    torch.testing.assert_close(next(loader.batches()).images.cpu(), next(feed.training().batches()).images)


def test_all_views_of_a_photo_come_from_one_decoding(monkeypatch):
    samples.class_folders(Path("set"), each=10, photos=True)
    # At this size, no view by itself would be decoded smaller.
    crop = "{crop:{_target_:torchvision.transforms.v2.RandomResizedCrop,size:160}}"
    settings = (
        "dataset=folder",
        "dataset.root=set",
        f"+aug.train={crop}",
        "image_size=160",
        "loader.workers=0",
    )
    loader = setup_of(*settings).feed.training(views=["second", "third"])
    apart = [
        next(own.batches()).images
        for own in (replace(loader, views={}), loader.as_view("third", loader.pipeline))
    ]
    reads = []
    read = Files.read
    monkeypatch.setattr(Files, "read", lambda files, row: reads.append(row) or read(files, row))
    (batch,) = loader.batches()
    assert reads == batch.rows.tolist()
    torch.testing.assert_close([batch.images, batch.views["third"]], apart, rtol=0, atol=0)
