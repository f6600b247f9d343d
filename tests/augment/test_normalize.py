import pytest
import samples
import torch
from torchvision.transforms import v2

from visionrig import UserError
from visionrig.augment import Normalize

IMAGES = torch.from_numpy(samples.pixels(6, 8, 10))
PLANES = IMAGES.permute(0, 3, 1, 2)
BGR = Normalize([102.9801, 115.9465, 122.7717], 1.0, scale=255, bgr=True)


@pytest.mark.parametrize(("mean", "std"), [([0.4, 0.5, 0.6], [0.2, 0.3, 0.25]), ([0.5], [0.5])])
def test_it_gives_torchvisions_very_bits(mean, std):
    expected = v2.Normalize(mean, std)(v2.ToDtype(torch.float32, scale=True)(PLANES))
    assert torch.equal(Normalize(mean, std)(IMAGES).permute(0, 3, 1, 2), expected)


def test_bgr255_reverses_the_channels_and_subtracts_the_mean():
    assert BGR(torch.tensor([[[[1, 2, 3]]]], dtype=torch.uint8)).flatten().tolist() == pytest.approx(
        [3 - 102.9801, 2 - 115.9465, 1 - 122.7717]
    )


@pytest.mark.parametrize("normalize", [Normalize([0.4, 0.5, 0.6], 0.2), BGR])
@pytest.mark.parametrize("shaped", [lambda x: x[0], lambda x: x, lambda x: x.unflatten(0, (2, 3))])
def test_the_inverse_takes_an_image_a_batch_or_a_clip_and_leaves_it_alone(normalize, shaped):
    normalized = shaped(normalize(IMAGES).permute(0, 3, 1, 2))
    before = normalized.clone()
    torch.testing.assert_close(normalize.inverse(normalized), shaped(PLANES / 255))
    assert torch.equal(normalized, before)


def test_three_values_do_not_serve_a_grey_image():
    with pytest.raises(UserError, match="3 values, but the images have 1 channel"):
        BGR.check(1)
