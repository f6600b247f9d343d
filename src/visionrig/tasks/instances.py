"""A mask, a box and a class for each object."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from visionrig.augment.placement import Placement
from visionrig.data.loading.feed import Feed
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.run_lengths import pack
from visionrig.metrics.detection import Measure
from visionrig.metrics.overlaps import mask_overlaps
from visionrig.models.regions import paste, regions_around
from visionrig.ranges import Auto, Fraction
from visionrig.tasks.detection import Detection
from visionrig.tasks.needs import Needs


@dataclass(eq=False, repr=False, kw_only=True)
class InstanceSegmentation(Detection):
    needs = Needs(targets="instances")
    only_feeds_model = True
    answer_name = "masks"

    confidence: Fraction | Auto = "auto"
    nms: Fraction = 0.5
    monitor: Literal["mask_map", "mask_ap50", "map", "ap50"] = "mask_map"  # type: ignore[assignment]

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.measures = {"mask_": Measure(mask_overlaps), **self.measures}

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        return Detection.study(feed) | {"masks": True}

    def _in_original(self, found: Any, place: Placement) -> Boxes:
        """Each mask is enlarged only within its region, so a large image costs no more than its objects."""
        regions = regions_around(torch.from_numpy(found.boxes)).numpy()
        regions = place.points_back(regions.reshape(-1, 2, 2))
        masks = []
        for logits, region in zip(torch.from_numpy(found.details), regions, strict=True):
            (left, top), (right, bottom) = np.rint(region).clip(0, place.size[::-1]).astype(int).tolist()
            xs, ys = torch.arange(left, right) + 0.5, torch.arange(top, bottom) + 0.5
            pixels = paste(logits[None], torch.from_numpy(region).float().view(1, 4), xs, ys)[0] > 0
            masks.append(pack(pixels.numpy(), (slice(top, bottom), slice(left, right)), place.size))
        objects = Instances.of(found.bare(), masks, place.size)
        return super()._in_original(objects.only(objects.areas > 0), place)
