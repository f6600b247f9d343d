import numpy as np
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, refusal, setup_of
from torchvision.transforms import v2

import visionrig
from visionrig.augment import Normalize
from visionrig.augment.pipeline import plan
from visionrig.randomness import Draws

ALTERNATING = "aug.train.flip._target_=visionrig.augment.AlternatingFlip"


@pytest.mark.slow
@given(
    margin=st.integers(0, 12),
    size=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    channels=st.sampled_from([1, 3]),
    flips=st.sampled_from([None, 0.0, 0.5, 1.0]),
)
def test_cropping_while_fetching_gives_the_same_bytes_as_the_separate_steps(margin, size, channels, flips):
    source, rows = torch.from_numpy(samples.pixels(6, 3, 4, channels)), np.arange(600) % 6
    steps = {"pad": v2.Pad(margin), "crop": v2.RandomCrop([side + margin for side in size])}
    steps |= {} if flips is None else {"flip": v2.RandomHorizontalFlip(flips)}
    pipeline = plan(steps, Normalize(0, 1), in_memory=True)
    draws = Draws.of(0, np.arange(600))
    images, rest = pipeline.fetch(source, rows, draws)
    assert not rest.batched
    assert torch.equal(images, pipeline.augment([source[rows]], draws))


@pytest.mark.parametrize("aug", ["pad_crop", "reflect_crop"])
def test_an_alternating_flip_mirrors_each_image_in_every_second_epoch(aug):
    settings = ["dataset=cifar10", f"aug={aug}", "aug.train.pad.padding=0", "trainer.device=cpu"]
    plain = visionrig.loaders([*settings, "aug.train.flip.p=0"]).train
    feed = setup_of(*settings, ALTERNATING).feed
    loader = feed.training()
    mirrored = np.zeros((4, len(feed.data.labels)), bool)
    for epoch in range(4):
        for batch, (images, _) in zip(loader.batches(epoch * len(loader)), plain, strict=True):
            is_mirrored = (batch.images == images.flip(3)).flatten(1).all(1)
            assert torch.equal(batch.images[~is_mirrored], images[~is_mirrored])
            mirrored[epoch, batch.rows] = is_mirrored
    mirrored = mirrored[:, loader.rows]
    assert (mirrored[1:] != mirrored[:-1]).all()
    assert 0.3 < mirrored[0].mean() < 0.7


def test_an_alternating_flip_is_refused_where_it_would_flip_at_random():
    assert "only on the batched path" in refusal("train", *TINY, "aug=flip", ALTERNATING, "loader=reference")
