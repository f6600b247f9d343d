"""A detector as a function from one image to one tensor, which torch can trace."""

from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection.rpn import RegionProposalNetwork

COLUMNS = "left", "top", "right", "bottom", "confidence", "class"


class ExportedDetector(nn.Module):
    """From [1, C, H, W] to a row of `COLUMNS` for each box, the surest first."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector
        for each in detector.modules():
            if isinstance(each, RegionProposalNetwork):
                each.register_forward_hook(_padded_proposals)

    def forward(self, images: Tensor) -> Tensor:
        with patch.object(ops.boxes, "batched_nms", partial(_nms_by_class, max(images.shape[2:]))):
            found: Any = self.detector(images)[0]
        rows = torch.cat([found["boxes"], found["scores"][:, None], found["labels"][:, None].float() - 1], 1)
        return rows[found["labels"] > 0]


def _nms_by_class(side: int, boxes: Tensor, scores: Tensor, classes: Tensor, overlap: float) -> Tensor:
    """torchvision's own branches on the number of boxes. Both move the classes clear of each other."""
    return ops.nms(boxes + classes[:, None].float() * (side + 1), scores, overlap)


def _padded_proposals(network: RegionProposalNetwork, inputs: object, outputs: Any) -> Any:
    """The second stage can be traced only for a fixed number. It drops the empty boxes that are added."""
    (boxes,), losses = outputs
    count = network.post_nms_top_n()
    return [torch.cat([boxes, boxes.new_zeros(count, 4)]).index_select(0, torch.arange(count))], losses
