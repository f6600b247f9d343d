"""A U-Net of segmentation_models_pytorch on a pretrained ResNet-18, trained as its tutorials do it."""

import copy
import math
import time

import numpy as np
import torch
from finetuning_peers import BF16, MODEL
from measuring import DEVICE
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import normalize, to_tensor

from visionrig.data.imageset import ImageSet
from visionrig.data.targets.masks import IGNORED

BATCH_SIZE, RATE, VALIDATIONS = 8, 1e-3, 4


def unet(data: ImageSet, seconds: float, seed: int) -> tuple[float, Tensor]:
    """Trains for that long, on images that are in memory. Gives its time and each class's test IoU."""
    import segmentation_models_pytorch as smp

    torch.manual_seed(seed)
    size = [32 * math.ceil(side / 32) for side in np.median(data.images.sizes, axis=0)]
    (images, masks), val, test = (_load(data, part, size) for part in ("train", "val", "test"))
    masks = torch.cat(
        [functional.interpolate(mask[None, None], size, mode="nearest-exact") for mask in masks]
    )
    net = smp.Unet(f"tu-{MODEL}", encoder_weights=True, classes=len(data.classes)).to(
        DEVICE, memory_format=torch.channels_last
    )
    dice = smp.losses.DiceLoss("multiclass", ignore_index=IGNORED)
    optimizer = torch.optim.AdamW(net.parameters(), RATE, fused=True)
    checkpoints: list[tuple[float, dict]] = []
    spent = 0.0
    while spent < seconds:
        began, progress = time.perf_counter(), spent / seconds
        optimizer.param_groups[0]["lr"] = RATE * min(
            0.1 + 20 * progress, math.cos(math.pi / 2 * progress) ** 2
        )
        rows, axes = torch.randperm(len(images))[:BATCH_SIZE], [3] if torch.rand(()) < 0.5 else []
        true = masks[rows].flip(axes)[:, 0].long().to(DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BF16):
            logits = net.train()(
                images[rows].flip(axes).to(DEVICE, memory_format=torch.channels_last)
            ).float()
        optimizer.zero_grad()
        (
            functional.cross_entropy(logits, true, ignore_index=IGNORED) + dice(logits.contiguous(), true)
        ).backward()
        optimizer.step()
        spent += time.perf_counter() - began
        if spent / seconds >= (len(checkpoints) + 1) / VALIDATIONS:
            checkpoints.append((float(_ious(net, *val).nanmean()), copy.deepcopy(net.state_dict())))
    net.load_state_dict(max(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
    return spent, _ious(net, *test)


def _load(data: ImageSet, part: str, size: list[int]) -> tuple[Tensor, list[Tensor]]:
    rows = data.rows(part).tolist()
    images = torch.stack([to_tensor(data.images.open(row).convert("RGB").resize(size[::-1])) for row in rows])
    masks = [torch.tensor(np.array(data.targets[row].mask)) for row in rows]
    return normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), masks


@torch.no_grad()
def _ious(net: torch.nn.Module, images: Tensor, masks: list[Tensor]) -> Tensor:
    """At each mask's own size."""
    pairs = []
    for image, mask in zip(images, masks, strict=True):
        logits = functional.interpolate(net.eval()(image[None].to(DEVICE)), mask.shape, mode="bilinear")[
            0
        ].cpu()
        classes, known = len(logits), mask != IGNORED
        pairs.append(
            (mask[known].long() * classes + logits.max(0).indices[known]).bincount(minlength=classes**2)
        )
    confusion = torch.stack(pairs).sum(0).view(classes, classes)
    return confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
