"""A small network that looks closely at each object, and draws its mask or places its keypoints."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import channels_first, channels_last, on_device
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.data.targets.run_lengths import contains
from visionrig.models.regions import GRID, Views, cell_middles, regions_around, sample
from visionrig.models.vit_decoder import block, residuals

_CELL = 2 / GRID  # its side, on a grid that runs from −1 to 1
_MASK_WEIGHT, _KEYPOINT_WEIGHT = 4, 0.5  # beside the boxes' losses


class ObjectHead(nn.Module, ABC):
    """It sees the decoder's maps and the pixels in a region, and is told what the object's own place saw."""

    loss_name: ClassVar[str]
    views_per_image: ClassVar[int]  # in a training step
    reach = 0.0

    def __init__(
        self, in_channels: int, features: int, width: int, dilations: Sequence[int], outputs: int
    ) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(features, width, 1)
        self.tell = nn.Linear(features, width)
        self.layers = nn.Sequential(block(width + in_channels, width), residuals(width, *dilations))
        self.output = nn.Conv2d(width, outputs, 1)

    def forward(self, images: Tensor, maps: Tensor, owners: Tensor, places: Tensor, points: Tensor) -> Tensor:
        """[M, outputs, GRID, GRID], for objects that have these images, places in the maps, and grids."""
        points = torch.stack([points[..., 0] / images.shape[3], points[..., 1] / images.shape[2]], dim=3)
        rows = channels_last(maps).flatten(0, 2)
        told = self.tell(rows.index_select(0, owners * maps.shape[2] * maps.shape[3] + places))
        seen = sample(self.narrow(maps).float(), owners, points) + told[:, None, None]
        regions = torch.cat([seen, sample(images, owners, points)], dim=3)
        return self.output(self.layers(channels_first(regions))).float()

    def look(self, images: Tensor, maps: Tensor, rows: Tensor) -> Tensor:
        """The details of detected objects, from their rows of `detections.COLUMNS`."""
        boxes = rows[:, :4]
        labels, owners, places = rows[:, 5:].long().unbind(1)
        starts, ends = regions_around(boxes, self.reach)[:, None, None].chunk(2, dim=3)
        points = starts + (cell_middles(boxes) + 1) / 2 * (ends - starts)
        return self.decode(self(images, maps, owners, places, points), points, labels)

    @abstractmethod
    def decode(self, outputs: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        """`points` are the cells' places in the image."""

    @abstractmethod
    def compute_loss(self, outputs: Tensor, targets: Sequence[Any], views: Views) -> Tensor: ...


class MaskHead(ObjectHead):
    loss_name = "masks"
    views_per_image = 6

    def __init__(self, in_channels: int, features: int) -> None:
        super().__init__(in_channels, features, width=32, dilations=(2, 1), outputs=1)

    def decode(self, outputs: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        """[M, GRID, GRID] of logits."""
        return outputs[:, 0]

    def compute_loss(self, outputs: Tensor, targets: Sequence[Instances], views: Views) -> Tensor:
        masks = np.zeros(outputs.shape, np.float32)
        for mask, image, own, points in zip(masks, views.images, views.objects, views.points, strict=True):
            mask[:] = contains(targets[image].masks[own], targets[image].size, points[..., 0], points[..., 1])
        return _MASK_WEIGHT * functional.binary_cross_entropy_with_logits(outputs, on_device(masks, outputs))


class KeypointHead(ObjectHead):
    """A point's map competes with a logit of 0, which stands for its absence."""

    loss_name = "keypoints"
    views_per_image = 2

    def __init__(self, in_channels: int, features: int, facts: Mapping[str, Any]) -> None:
        skeleton = Skeleton(**facts["skeleton"])
        # To tell left from right, each cell must see the whole object.
        super().__init__(in_channels, features, width=48, dilations=(2, 4, 8, 1), outputs=len(skeleton.names))
        self.skeleton = skeleton
        self.reach = facts["reach"]
        self.has_point = nn.Buffer(torch.tensor(facts["has_point"]), persistent=False)  # [classes, P]

    def decode(self, outputs: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        """[M, P, 3] of x, y and confidence. A point is the mean of the 5 × 5 cells around its map's peak."""
        logits = outputs.flatten(2)
        cells = cell_middles(outputs).flatten(0, 1)
        is_near = (cells - cells[logits.argmax(2)][:, :, None]).abs().amax(3) < 2.5 * _CELL
        places = logits.masked_fill(~is_near, -math.inf).softmax(2) @ points.flatten(1, 2)
        confidences = logits.logsumexp(2).sigmoid() * self.has_point[labels]
        return torch.cat([places, confidences[..., None]], dim=2)

    def compute_loss(self, outputs: Tensor, targets: Sequence[Poses], views: Views) -> Tensor:
        """A point's goal is a Gaussian one cell wide. An object without any point teaches nothing."""
        places = np.zeros((*outputs.shape[:2], 2), np.float32)
        flags = np.zeros(outputs.shape[:2], bool)
        for number, (image, own, middle, axes) in enumerate(zip(*views, strict=True)):
            order = self.skeleton.opposites if np.linalg.det(axes) < 0 else slice(None)
            places[number] = (targets[image].points[own, order] - middle) @ np.linalg.inv(axes)
            flags[number] = targets[image].flags[own, order]
        offsets = on_device(places, outputs)[:, :, None] - cell_middles(outputs).flatten(0, 1)
        is_placed = on_device(flags, outputs)
        goals = (offsets.square().sum(3) / (-2 * _CELL**2)).softmax(2) * is_placed[..., None]
        logits = outputs.flatten(2)
        entropies = functional.softplus(logits.logsumexp(2)) - (goals * logits).sum(2)
        return _KEYPOINT_WEIGHT * (entropies * is_placed.any(1, keepdim=True)).mean()
