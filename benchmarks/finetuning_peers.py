"""Fine-tuning as fastai's tutorial and a usual Lightning script do it.

Each function returns the seconds of training, with its validations, and the accuracy on `scored`.
"""

import logging
import warnings
from dataclasses import dataclass

import timm
import torch
from measuring import DEVICE, timed
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from visionrig.system.processes import usable_cores
from visionrig.training.devices import choose_precision

MODEL, BATCH_SIZE, LEAST_AREA = "resnet18.a1_in1k", 32, 0.35
WORKERS = 0 if DEVICE == "cpu" else min(8, usable_cores())  # On a CPU, workers only compete with the model.
BF16 = choose_precision(DEVICE) == "bf16"

Items = list[tuple[str, int]]  # a file and its class


@dataclass(frozen=True)
class Job:
    train: Items
    val: Items
    scored: Items
    size: int
    epochs: int
    seed: int


def fastai(job: Job, lr: float = 2e-3) -> tuple[float, float]:
    """`fine_tune` spends one of the epochs on the head and the norms."""
    from fastai.callback.channelslast import ChannelsLast
    from fastai.vision import all as vision

    vision.set_seed(job.seed)
    block = vision.DataBlock(
        (vision.ImageBlock, vision.CategoryBlock),
        get_x=vision.ItemGetter(0),
        get_y=vision.ItemGetter(1),
        splitter=vision.IndexSplitter(range(len(job.train), len(job.train) + len(job.val))),
        item_tfms=[vision.RandomResizedCrop(job.size, min_scale=LEAST_AREA), vision.FlipItem()],
    )
    loaders = block.dataloaders(job.train + job.val, bs=BATCH_SIZE, num_workers=WORKERS, device=DEVICE)
    learner = vision.vision_learner(loaders, MODEL, metrics=vision.accuracy, cbs=ChannelsLast())
    if BF16 and DEVICE == "cuda":  # Its mixed precision is for CUDA alone.
        learner.to_bf16()
    with learner.no_bar(), learner.no_logging():
        seconds = timed(lambda: learner.fine_tune(job.epochs - 1, lr))
        return seconds, learner.validate(dl=loaders.test_dl(job.scored, with_labels=True))[1]


@dataclass(frozen=True)
class Photos(Dataset):
    items: Items
    transform: transforms.Compose

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file, label = self.items[index]
        return self.transform(Image.open(file).convert("RGB")), label


def lightning(job: Job, lr: float = 1e-2, backbone_lr: float = 3e-4) -> tuple[float, float]:
    """AdamW under a one-cycle schedule, with a lower rate for the backbone."""
    import lightning as L

    class Classifier(L.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            net = timm.create_model(
                MODEL, pretrained=True, num_classes=len({label for _, label in job.train})
            )
            self.net = net.to(memory_format=torch.channels_last)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.net(images.contiguous(memory_format=torch.channels_last))

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch: list[torch.Tensor]) -> None:
            self.log("top1", (self(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self) -> tuple[list, list]:
            head = list(self.net.get_classifier().parameters())
            backbone = [each for each in self.net.parameters() if each not in set(head)]
            optimizer = torch.optim.AdamW([{"params": head}, {"params": backbone}], fused=True)
            steps = int(self.trainer.estimated_stepping_batches)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [lr, backbone_lr], steps)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def loader(items: Items, training: bool = False) -> DataLoader:
        settings = timm.data.resolve_model_data_config(model.net) | {"input_size": job.size}
        augmentation = (
            {"is_training": True, "scale": (LEAST_AREA, 1), "color_jitter": None} if training else {}
        )
        photos = Photos(items, timm.data.create_transform(**settings, **augmentation))
        return DataLoader(photos, BATCH_SIZE, training, num_workers=WORKERS, persistent_workers=WORKERS > 0)

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    L.seed_everything(job.seed, verbose=False)
    model, quiet = (
        Classifier(),
        dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        ),
    )
    precision = "bf16-mixed" if BF16 else "32-true"
    trainer = L.Trainer(
        accelerator=DEVICE,
        devices=1,
        precision=precision,
        max_epochs=job.epochs,
        num_sanity_val_steps=0,
        benchmark=True,
        **quiet,
    )
    seconds = timed(lambda: trainer.fit(model, loader(job.train, training=True), loader(job.val)))
    return seconds, trainer.validate(model, loader(job.scored), verbose=False)[0]["top1"]
