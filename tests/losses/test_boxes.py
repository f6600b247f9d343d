import numpy as np
import torch
from torchvision import ops

from visionrig.data.targets.boxes import Boxes
from visionrig.losses.boxes import assign, box_losses, pad_targets

POINTS = torch.cartesian_prod(*[torch.arange(4.0, 64, 8)] * 2)
OBJECTS = Boxes(np.float32([[2, 2, 40, 40], [20, 20, 60, 62], [55, 7, 57, 9]]), np.array([0, 1, 1]))
NOTHING = OBJECTS.only(np.zeros(3, bool))


def guesses(seed):
    generator = torch.Generator().manual_seed(seed)
    reach = 3 + 20 * torch.rand(2, len(POINTS), 4, generator=generator)
    logits = torch.randn(2, len(POINTS), 2, generator=generator)
    return logits, torch.cat([POINTS - reach[..., :2], POINTS + reach[..., 2:]], dim=2)


def test_each_object_gets_places_in_it_however_tiny_and_an_empty_image_none():
    logits, guessed = guesses(0)
    boxes, labels = pad_targets([OBJECTS, NOTHING], logits)
    objects, quality = assign(logits, guessed, POINTS, 6, boxes, labels)
    assert not quality[1].any()
    for number, box in enumerate(boxes[0]):
        own = (objects[0] == number) & (quality[0] > 0)
        assert 1 <= own.sum() <= 10
        assert (box[:2] - 6 <= POINTS[own]).all() and (POINTS[own] <= box[2:] + 6).all()
        torch.testing.assert_close(quality[0, own].max(), ops.box_iou(box[None], guessed[0, own]).max())


def test_the_boxes_loss_is_torchvisions_giou_and_the_edges_relative_errors_weighted_by_quality():
    logits, guessed = guesses(1)
    boxes, labels = pad_targets([OBJECTS, NOTHING], logits)
    objects, quality = assignment = assign(logits, guessed, POINTS, 6, boxes, labels)
    true, sides = boxes[0, objects[0]], torch.tensor([[38.0] * 4, [40, 42] * 2, [4] * 4])[objects[0]]
    errors = ops.generalized_box_iou_loss(guessed[0], true) + ((guessed[0] - true).abs() / sides).mean(1)
    found = box_losses(logits, guessed, boxes, labels, assignment)["boxes"]
    torch.testing.assert_close(found, 5 * (errors * quality[0]).sum() / quality.sum())
