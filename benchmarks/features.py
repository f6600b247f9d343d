"""The default's frozen features beside timm's eager forward, with the same weights and the same pixels."""

from functools import partial

import timm
import torch
from measuring import heading, own_process, race, timed

from visionrig.model_names import DINOV2_SMALL
from visionrig.models.vit_classifier import VitClassifier
from visionrig.training.devices import torch_settings

SIDE, BATCH_SIZE, BATCHES = 168, 16, 6


def rate(forward, in_bf16: bool) -> float:
    images = torch.randn(BATCH_SIZE, 3, SIDE, SIDE)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        forward(images)
        return BATCHES * BATCH_SIZE / timed(lambda: [forward(images) for _ in range(BATCHES)])


def ours(in_bf16: bool) -> float:
    with torch_settings(torch.device("cpu"), torch.get_num_threads(), False):
        return rate(VitClassifier(3, (SIDE, SIDE), 2).eval().encode, in_bf16)


def theirs(in_bf16: bool) -> float:
    return rate(timm.create_model(DINOV2_SMALL, pretrained=True, img_size=SIDE).eval(), in_bf16)


def main() -> None:
    with own_process() as peer:
        for in_bf16 in (False, True):
            heading(f"DINOv2-S at {SIDE} pixels, in {'bf16' if in_bf16 else 'fp32'}")
            in_peer = partial(peer.submit, theirs, in_bf16)
            race({"visionrig": partial(ours, in_bf16), "timm": lambda start=in_peer: start().result()})


if __name__ == "__main__":
    main()
