import pytest
import torch

from visionrig.models import VitDetector


@pytest.fixture
def detector():
    return VitDetector(3, (56, 56), ["left", "right"], widths=(8, 8))


def test_a_kept_box_is_the_weighted_mean_of_its_classes_near_equals_whatever_the_threshold(detector):
    rows = torch.tensor(
        [
            [10, 10, 30, 30, 0.6, 0],
            [12, 10, 32, 30, 0.2, 0],  # nearly the same
            [15, 10, 35, 30, 0.5, 0],  # suppressed, but too far off to vote
            [10, 12, 30, 32, 0.4, 1],  # of another class
            [56, 56, 56, 56, 0.35, 1],  # clipped to nothing
            [40, 10, 0, 30, 0.3, 0],  # inside out
        ]
    )
    expected = torch.stack([torch.tensor([10.5, 10, 30.5, 30, 0.6, 0]), rows[3]])
    for confidence in (0.1, 0.3):
        torch.testing.assert_close(detector._thin_out(rows[None], confidence, 0.5, 56)[:, :6], expected)


@pytest.mark.parametrize(("axis", "sides"), [(3, [0, 2]), (2, [1, 3])])
def test_mirrored_outputs_give_mirrored_boxes(detector, axis, sides, monkeypatch):
    images, outputs = torch.zeros(1, 3, 56, 56), torch.randn(1, 6, 7, 7)

    def guess(outputs):
        monkeypatch.setattr(detector, "decode", lambda _: (outputs, None, []))
        return torch.cat(detector(images)[1::-1], dim=2).view(7, 7, 6)

    expected = guess(outputs).flip(axis - 2)
    expected[..., sides] = 56 - expected[..., sides[::-1]]
    expected[..., 4:] = expected[..., [5, 4]]
    torch.testing.assert_close(guess(detector.mirror_outputs(outputs, axis)), expected)
