"""CIFAR-100 batches a second, normalised and on the device, beside torchvision, kornia and albumentations."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain
from types import ModuleType

import baseline
import numpy as np
import torch
from measuring import BRIEF, DEVICE, WORKER_COUNTS, fastest, heading, images_per_second, race, ratios, record

import visionrig
from visionrig.system.console import console_log

PEER_IMAGES = 6_400  # a pass of the slower loaders; their workers persist, so start-up is not counted

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def torchvision_steps(api: ModuleType, aug: str) -> list[Callable]:
    if aug == "reflect_jitter":
        jitter = api.ColorJitter(0.4, 0.4, 0.4, 0.1)
        return [api.Pad(2, padding_mode="reflect"), jitter, api.RandomCrop(32), api.RandomHorizontalFlip()]
    return baseline.pad_crop(api) + [api.RandAugment()] * ("randaugment" in aug)


def under_dataloader(transform: Callable, name: str, pil: bool = True) -> dict[str, Callable[[], float]]:
    dataset = baseline.Cifar(transform, count=PEER_IMAGES, pil=pil)
    return {
        f"{name}, {n} workers": partial(images_per_second, baseline.loader(dataset, n)) for n in WORKER_COUNTS
    }


def torchvision(aug: str) -> dict[str, Callable[[], float]]:
    candidates = {}
    for name, api in baseline.APIS.items():
        candidates |= under_dataloader(
            baseline.composed(api, torchvision_steps(api, aug)), f"torchvision, {name}"
        )
    return candidates


def kornia(aug: str) -> dict[str, Callable[[], float]]:
    import kornia.augmentation as K

    def crop(padding: int, mode: str, way: str) -> list[torch.nn.Module]:
        return [
            K.RandomCrop((32, 32), padding, padding_mode=mode, cropping_mode=way),
            K.RandomHorizontalFlip(),
        ]

    dataset = baseline.Cifar(np.asarray, count=2 * PEER_IMAGES)
    images = torch.from_numpy(dataset.images).permute(0, 3, 1, 2).contiguous().to(DEVICE)

    def rate(way: str, size: int) -> float:
        steps = crop(4, "constant", way)
        if aug == "reflect_jitter":  # it takes one order of the four adjustments for a whole batch
            steps = [K.ColorJitter(0.4, 0.4, 0.4, 0.1), *crop(2, "reflect", way)]
        elif "randaugment" in aug:  # and here one pair of operations for a whole batch
            steps.append(K.auto.RandAugment(n=2, m=9))
        pipeline = torch.nn.Sequential(*steps, K.Normalize(baseline.MEAN, baseline.STD))

        @torch.no_grad()
        def batches() -> Iterator[tuple[torch.Tensor, None]]:
            yield from (
                (pipeline(images[rows] / 255), None) for rows in torch.randperm(len(images)).split(size)
            )

        return images_per_second(batches())

    return {
        f"kornia, {way}, {n} at once": partial(rate, way, n)
        for way in ("slice", "resample")
        for n in (128, 512)
    }


def albumentations(aug: str) -> dict[str, Callable[[], float]]:
    import albumentations as A
    from albumentations.pytorch import ToTensorV2

    steps = [A.Pad(4), A.RandomCrop(32, 32), A.HorizontalFlip()]
    if aug == "reflect_jitter":
        steps = [A.Pad(2, border_mode=4), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), *steps[1:]]
    elif "randaugment" in aug:  # it has no RandAugment, so this is torchvision's list at magnitude 9
        warps = [{"shear": {axis: (-5, 5)}} for axis in "xy"] + [{"rotate": (-9, 9)}]
        warps += [{"translate_px": {axis: (-4, 4)}} for axis in "xy"]
        choices = [A.Affine(**each, interpolation=0, p=1) for each in warps]
        choices += [A.RandomBrightnessContrast(*each, p=1) for each in ((0.27, 0), (0, 0.27))]
        choices += [A.ColorJitter(0, 0, 0.27, 0, p=1), A.Sharpen(p=1), A.Posterize(7, p=1), A.NoOp(p=1)]
        choices += [A.Solarize((0.7, 0.7), p=1), A.AutoContrast(p=1), A.Equalize(p=1)]
        steps.append(A.SomeOf(choices, n=2, replace=True))
    pipeline = A.Compose([*steps, A.Normalize(baseline.MEAN, baseline.STD), ToTensorV2()])
    return under_dataloader(lambda image: pipeline(image=image)["image"], "albumentations", pil=False)


def main() -> None:
    others = () if BRIEF else (kornia, albumentations)
    peers = [torchvision, *(peer for peer in others if find_spec(peer.__name__))]
    for aug in sys.argv[1:] or ("pad_crop", "reflect_jitter", "[pad_crop,randaugment]"):
        heading(f"Loader, aug={aug}")
        with console_log(muted=True):
            ours = visionrig.loaders(
                [
                    "dataset=cifar100",
                    f"aug={aug}",
                    "split=none",
                    "dataset.download=false",
                    f"trainer.device={DEVICE}",
                ]
            )
        epochs = 5 if aug == "pad_crop" else 1  # so that its pass lasts about a second, as the others' do
        rates = race(
            {
                "visionrig": lambda ours=ours, n=epochs: images_per_second(chain(*[ours.train] * n)),
                **dict(fastest(peer(aug)) for peer in peers),
            }
        )
        rate = rates.pop("visionrig")
        record(
            "loading",
            f"CIFAR-100, `aug={aug}`",
            "median of the rounds",
            f"{rate:,.0f}/s",
            ratios(rate, rates),
        )


if __name__ == "__main__":
    main()
