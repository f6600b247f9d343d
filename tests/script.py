"""Parts of training scripts as their authors write them. Nothing but the GAN knows of visionrig."""

import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from visionrig.tasks import Needs, Task

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
SIDE = 32


def scene(index):
    """A dim image with one bright rectangle, whose colour is its class. Returns it, the box and the class."""
    rng = np.random.default_rng(index)
    pixels = rng.integers(20, 90, (SIDE, SIDE, 3), dtype=np.uint8)
    left, top = rng.integers(2, 12, 2).tolist()
    right, bottom = rng.integers(20, 30, 2).tolist()
    pixels[top:bottom, left:right, index % 2] = 230
    return pixels, [left, top, right, bottom], index % 2


class Scenes(torch.utils.data.Dataset):
    classes = ("red", "green")

    def __init__(self, form="label", transform=None, start=0, count=40):
        self.form, self.transform, self.start, self.count = form, transform, start, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pixels, box, label = scene(self.start + index)
        image = self.transform(Image.fromarray(pixels)) if self.transform else Image.fromarray(pixels)
        shown = pixels[..., label] > 200
        boxes = {"boxes": torch.tensor([box]).float(), "labels": torch.tensor([label + 1]), "image_id": index}
        centred = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]]
        return {
            "label": lambda: (image, label),
            "indexed": lambda: (image, label, index),
            "dict": lambda: {"pixel_values": image, "labels": torch.tensor(label), "id": str(index)},
            "alone": lambda: image,
            "tags": lambda: (image, torch.tensor([1.0 - label, 1.0])),
            "numbers": lambda: (image, np.array(box[:2]) / 10),
            "mask": lambda: (image, torch.tensor(shown * (label + 1))),
            "white mask": lambda: (image, Image.fromarray(shown).convert("L")),
            "mask dict": lambda: {"image": image, "mask": torch.tensor(shown[None] * (label + 1.0))},
            "boxes": lambda: (image, boxes),
            "box dict": lambda: {"image": image, **boxes},
            "centred": lambda: (
                image,
                boxes
                | {"boxes": tv_tensors.BoundingBoxes([centred], format="CXCYWH", canvas_size=(SIDE, SIDE))},
            ),
            "instances": lambda: (image, boxes | {"masks": torch.tensor(shown[None])}),
            "keypoints": lambda: (image, boxes | {"keypoints": torch.tensor([[[*box[:2], 1], [0, 0, 0]]])}),
        }[self.form]()


train_transform = transforms.Compose(
    [
        transforms.RandomCrop(SIDE, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
        transforms.RandomErasing(),
    ]
)
test_transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
data_transforms = {"train": train_transform, "val": test_transform}
ready = Scenes()


def augmenting(library="torchvision"):
    train = train_transform if library == "torchvision" else Albumented()
    return {"train": Scenes(transform=train), "val": Scenes(transform=test_transform, start=100, count=10)}


class Albumented:
    def __init__(self):
        self.compose = albumentations_compose()

    def __call__(self, image):
        return self.compose(image=np.asarray(image))["image"]


def albumentations_compose(random=True):
    import albumentations as alb
    from albumentations.pytorch import ToTensorV2

    steps = [alb.Resize(48, 40), alb.RandomCrop(SIDE, SIDE), alb.HorizontalFlip(), alb.RandomGamma()]
    return alb.Compose(
        [*(steps if random else [alb.Resize(SIDE, SIDE)]), alb.Normalize(MEAN, STD), ToTensorV2()]
    )


class Mirroring(Scenes):
    """It mirrors an image and its mask together, by a generator of its own."""

    def __init__(self):
        super().__init__("mask")
        self.rng = random.Random()

    def __getitem__(self, index):
        image, mask = super().__getitem__(index)
        return (v2.functional.hflip(image), mask.flip(1)) if self.rng.random() < 0.5 else (image, mask)


def mirroring():
    return {"train": Mirroring(), "val": Scenes("mask", start=100, count=6)}


Logits = namedtuple("Logits", "aux_logits logits")


class Net(nn.Module):
    def __init__(self, form="tensor", outputs=2):
        super().__init__()
        self.form = form
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(6, outputs)

    def forward(self, images):
        features = self.body(images)
        logits = self.head(features)
        return {
            "tensor": lambda: logits,
            "flat": lambda: logits[:, 0],
            "tuple": lambda: (features, logits),
            "named tuple": lambda: Logits(logits * 0, logits),
            "dict": lambda: {"features": features, "scores": logits},
            "object": lambda: SimpleNamespace(logits=logits, hidden=features),
            "twice": lambda: (logits, logits),
        }[self.form]()


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 4, 8, 8)
        self.head = nn.Linear(4 * (SIDE // 8) ** 2, 2)

    def forward(self, images):
        return self.head(self.body(images).view(len(images), -1))


class Segmenter(nn.Conv2d):
    def __init__(self, outputs=3):
        super().__init__(3, outputs, 1)

    def forward(self, images):
        return {"aux": images, "out": super().forward(images)}


def warming_up(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: np.sqrt(epoch + 1))


class Adversarial(Task):
    """The model redraws an image, and a critic tells its drawings from the images."""

    needs = Needs(targets=None)
    monitor = "loss"

    def __init__(self, model, critic_lr=0.01):
        super().__init__(model)
        self.critic = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 1, 3))
        self.critic_lr = critic_lr

    def optimizers(self, build):
        return {"critic": build(self.critic, lr=self.critic_lr), "generator": build(self.model)}

    def forward(self, batch, progress, phase):
        verdict = self.critic(self.model(batch.images))
        if phase == "generator":
            return {"loss": functional.softplus(-verdict).mean()}
        return {
            "loss": (functional.softplus(verdict) + functional.softplus(-self.critic(batch.images))).mean()
        }

    def observe(self, batch, final):
        return {"loss": (self.model(batch.images) - batch.images).square().mean((1, 2, 3))}

    def score(self, records):
        return {"loss": records["loss"].mean().item()}

    def predict(self, batch, top_k):
        return [{} for _ in batch.images]
