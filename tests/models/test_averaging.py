import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from torchvision import ops

from visionrig.models.averaging import box_overlaps, fuse_boxes, mean_of_sigmoids, mean_of_softmaxes


def test_the_means_are_those_of_the_probabilities():
    logits = np.random.default_rng(0).normal(0, 30, (3, 5, 4))
    members = list(torch.from_numpy(logits))
    np.testing.assert_allclose(mean_of_softmaxes(members).softmax(1), softmax(logits, 2).mean(0))
    np.testing.assert_allclose(mean_of_sigmoids(members).sigmoid(), expit(logits).mean(0))


def test_overlaps_are_torchvisions():
    boxes = torch.rand(9, 2, 2, generator=torch.Generator().manual_seed(0)).cumsum(1).flatten(1)
    torch.testing.assert_close(box_overlaps(boxes[:, None], boxes), ops.box_iou(boxes, boxes))


def test_boxes_of_one_object_class_and_image_are_fused():
    first = [[0, 0, 10, 10, 0.9, 0, 0], [0, 0, 10, 10, 0.8, 1, 0], [50, 50, 60, 60, 0.1, 0, 0]]
    second = [[2, 0, 12, 10, 0.3, 0, 0], [0, 0, 10, 10, 0.6, 0, 1]]
    rows, leaders = fuse_boxes([torch.tensor(first), torch.tensor(second)], 0.1, 0.5)
    expected = [[0.5, 0, 10.5, 10, 0.6, 0, 0], [0, 0, 10, 10, 0.4, 1, 0], [0, 0, 10, 10, 0.3, 0, 1]]
    torch.testing.assert_close(rows, torch.tensor(expected))
    assert leaders.tolist() == [0, 1, 4]


@pytest.mark.parametrize("count", [0, 1])
def test_members_may_find_nothing(count):
    rows, _ = fuse_boxes([torch.zeros(0, 7), torch.tensor([[1.0, 1, 5, 5, 1, 0, 0]])[:count]], 0, 0.5)
    assert rows.tolist() == [[1, 1, 5, 5, 0.5, 0, 0]][:count]
