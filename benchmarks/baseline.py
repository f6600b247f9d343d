"""The script that people write: torchvision transforms on PIL images, a DataLoader and a plain loop."""

from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np
import torch
from measuring import DEVICE, data_dir
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms import v2

from visionrig.data.readers import cifar100

MEAN, STD = (0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)
APIS = {"v1": transforms, "v2": v2}


class Cifar(Dataset):
    """What `torchvision.datasets.CIFAR100` does, less its refusal of a repacked copy."""

    def __init__(
        self, transform: Callable, part: str = "train", count: int | None = None, pil: bool = True
    ) -> None:
        data = cifar100(data_dir(), download=False)
        rows = data.rows(part)[np.random.default_rng(0).permutation(data.counts[part])[:count]]
        self.images = np.stack([np.asarray(data.images.open(row)) for row in rows])
        self.labels, self.transform, self.pil = data.labels[rows].tolist(), transform, pil

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.images[index]
        return self.transform(Image.fromarray(image) if self.pil else image), self.labels[index]


def composed(api: ModuleType, steps: Sequence[Callable]) -> Callable:
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)] if api is v2 else [transforms.ToTensor()]
    return api.Compose([*steps, *to_float, api.Normalize(MEAN, STD)])


def pad_crop(api: ModuleType) -> list[Callable]:
    return [api.RandomCrop(32, padding=4), api.RandomHorizontalFlip()]


def loader(dataset: Dataset, workers: int, batch_size: int = 128) -> DataLoader:
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": DEVICE == "cuda"}
    return DataLoader(dataset, batch_size, shuffle=True, **options)


def train(model: nn.Module, batches: DataLoader, epochs: int, lr: float = 0.2) -> None:
    torch.backends.cudnn.benchmark = True
    model.to(DEVICE).train()
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, epochs * len(batches))
    for _ in range(epochs):
        for images, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def test_accuracy(model: nn.Module) -> float:
    test = Cifar(composed(transforms, []), "test")
    model.eval()
    hits = (model(images.to(DEVICE)).argmax(1).cpu() == labels for images, labels in DataLoader(test, 250))
    return sum(int(each.sum()) for each in hits) / len(test)
