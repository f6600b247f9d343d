"""torchvision's detectors for a batch of any size. Their own code loops over the images, which fixes it."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from visionrig.models.detections import after_blanks, best_candidates, in_rows, thin_out
from visionrig.private_apis import proposal_limits


def detect_all(net: Any, confidence: float, overlap: float, images: Tensor, *_: Any) -> Tensor:
    """Rows of `detections.COLUMNS`."""
    first, _ = net.transform([images[0]])
    ((height, width),) = first.image_sizes
    batch = net.transform.normalize(images)
    if images.shape[2:] != (height, width):
        batch = functional.interpolate(batch, (height, width), mode="bilinear")
    batch = functional.pad(batch, (0, first.tensors.shape[3] - width, 0, first.tensors.shape[2] - height))
    maps = net.backbone(batch)
    maps = maps if isinstance(maps, dict) else {"0": maps}
    has_two_stages = hasattr(net, "roi_heads")
    rows = (_two_stages if has_two_stages else _one_stage)(net, maps, first)
    most = (net.roi_heads if has_two_stages else net).detections_per_img
    rows = thin_out(rows, images.shape[0], confidence, overlap, max(height, width), most)
    scales = torch.tensor([images.shape[3] / width, images.shape[2] / height] * 2)
    return torch.cat([rows[:, :4] * scales, rows[:, 4:7]], dim=1)


def _decode(coder: Any, codes: Tensor, anchors: Tensor, first: ImageList) -> Tensor:
    """From [N, places, 4] codes, and anchors that broadcast against them."""
    decode = getattr(coder, "decode_single", coder.decode)
    boxes = decode(codes.reshape(-1, 4), anchors.expand_as(codes).reshape(-1, 4)).view_as(codes)
    return ops.clip_boxes_to_image(boxes, first.image_sizes[0])


def _one_stage(net: Any, maps: dict[str, Tensor], first: ImageList) -> Tensor:
    levels = list(maps.values())
    outputs = net.head(levels)
    (anchors,) = net.anchor_generator(first, levels)
    logits = outputs["cls_logits"]
    scores = logits.softmax(2) if isinstance(net, detection.ssd.SSD) else logits.sigmoid()
    if "bbox_ctrness" in outputs:
        scores = (scores * outputs["bbox_ctrness"].sigmoid()).sqrt()
    boxes = _decode(net.box_coder, outputs["bbox_regression"], anchors, first)
    return in_rows(best_candidates(scores[..., 1:], boxes, len(levels) * net.topk_candidates))


def _two_stages(net: Any, maps: dict[str, Tensor], first: ImageList) -> Tensor:
    heads = net.roi_heads
    proposals = after_blanks(_propose(net.rpn, list(maps.values()), first))
    logits, codes = heads.box_predictor(heads.box_head(_pool(heads.box_roi_pool, maps, proposals, first)))
    count = logits.shape[1] - 1
    boxes = _decode(heads.box_coder, codes.unflatten(1, (-1, 4))[:, 1:], proposals[:, None, :4], first)
    scores = logits.softmax(1)[:, 1:]
    columns = scores, torch.arange(count).float().expand_as(scores), proposals[:, 6:7].expand_as(scores)
    return torch.cat([boxes, torch.stack(columns, dim=2)], dim=2).flatten(0, 1)


def _propose(network: Any, levels: list[Tensor], first: ImageList) -> Tensor:
    """Each level's proposals are thinned out by themselves, as a class's boxes are."""
    before, after = (limits["testing"] for limits in proposal_limits(network))
    logits, codes = network.head(levels)
    anchors = network.anchor_generator(first, levels)[0].split([math.prod(own.shape[1:]) for own in logits])
    candidates = []
    for number, own in enumerate(anchors):
        scores = logits[number].permute(0, 2, 3, 1).flatten(1)[..., None].sigmoid()
        level_codes = codes[number].permute(0, 2, 3, 1).reshape(-1, len(own), 4)
        best = best_candidates(scores, _decode(network.box_coder, level_codes, own, first), before)
        candidates.append(torch.cat([best[..., :5], best[..., 5:] + number], dim=2))
    rows = in_rows(torch.cat(candidates, dim=1))
    side = max(first.image_sizes[0])
    return thin_out(rows, levels[0].shape[0], network.score_thresh, network.nms_thresh, side, after)


def _pool(pooler: Any, maps: dict[str, Tensor], proposals: Tensor, first: ImageList) -> Tensor:
    """Each proposal's features, from the level that suits its size."""
    levels = [maps[name] for name in pooler.featmap_names if name in maps]
    depths = [round(math.log2(first.image_sizes[0][0] / level.shape[2])) for level in levels]
    sides = ops.box_area(proposals[:, :4]).sqrt()
    wanted = (pooler.canonical_level + (sides / pooler.canonical_scale).log2() + 1e-6).floor()
    chosen = wanted.clamp(depths[0], depths[-1]) - depths[0]
    regions = torch.cat([proposals[:, 6:7], proposals[:, :4]], dim=1)
    pooled = [
        ops.roi_align(level, regions, pooler.output_size, 2.0**-depth, pooler.sampling_ratio)
        * (chosen == number)[:, None, None, None]
        for number, (level, depth) in enumerate(zip(levels, depths, strict=True))
    ]
    return torch.stack(pooled).sum(0)
