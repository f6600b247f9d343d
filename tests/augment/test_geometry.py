import numpy as np
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from visionrig.augment import Normalize
from visionrig.augment.pipeline import plan
from visionrig.randomness import Draws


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
