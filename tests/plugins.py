"""A user's own code, as tests need it: it draws from every generator, and misbehaves on request."""

import ctypes
import gc
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from torchvision.transforms import v2

from visionrig import Callback, UserError
from visionrig.data.targets.boxes import Boxes
from visionrig.models import ConvNet, TimmModel
from visionrig.tasks import Classification, Task


class Noise:
    def __call__(self, image):
        shift = int(torch.randint(20, ())) + np.random.randint(20) + random.randrange(20)
        return np.asarray(image) // 2 + np.uint8(shift)


class Scribble(v2.Transform):
    """It changes its input in place."""

    def transform(self, inpt, params):
        if isinstance(inpt, Image.Image):
            inpt.putpixel((random.randrange(inpt.width), 0), (255, 0, 0))
        return inpt


class Scripted(Classification):
    """Acts out a fault once. The environment says which, so that the config stays the same.

    FAULT is `WHERE:COUNT:ACTION[:RANK]`, as in `step:3:SIGKILL`: on the third training batch of this process.
    """

    def __init__(self, model, classes, label_smoothing=0.0, tta="none", monitor="top1"):
        super().__init__(model, classes, label_smoothing, tta, monitor)
        _reach("setup")
        if os.environ.get("FAULT", "").startswith("save"):
            Path.replace = _scripted_replace

    def forward(self, batch, progress):
        _reach("step")
        return super().forward(batch, progress)

    def observe(self, batch, final):
        _reach("final" if final else "validation")
        return super().observe(batch, final)


class Graded(Scripted):
    """Its top1 is about its grade, with a little noise that follows from its weights."""

    def __init__(self, model, classes, grade, label_smoothing=0.0, tta="none", monitor="top1"):
        super().__init__(model, classes, label_smoothing, tta, monitor)
        self.grade = grade

    def score(self, records):
        luck = random.Random(repr((self.grade, next(self.parameters()).sum().item())))
        return super().score(records) | {"top1": self.grade + luck.uniform(-0.005, 0.005)}


_counts = {}
_replace = Path.replace


def _scripted_replace(path, target):
    if Path(target).name == "last.pt":
        _reach("save", before=lambda: os.truncate(path, 100))
    return _replace(path, target)


def _reach(place, before=lambda: None):
    fault = os.environ.get("FAULT", "::")
    where, count, action, *rank = fault.split(":")
    _counts[fault, place] = _counts.get((fault, place), 0) + 1
    if where != place or _counts[fault, place] != int(count) or Path("faulted").exists():
        return
    if rank and torch.distributed.get_rank() != int(rank[0]):
        return
    before()
    Path("faulted").write_text(str(os.getpid()))
    if action == "raise":
        raise RuntimeError("a scripted fault")
    if action == "wait":
        while not Path("go on").exists():
            time.sleep(0.02)
    elif action == "kill all":
        os.killpg(0, signal.SIGKILL)
    elif action == "SIGKILL":
        psutil.Process().kill()
    else:
        signal.raise_signal(getattr(signal, action))


class Moody(ConvNet):
    def __init__(self, in_channels, num_classes, widths, dropout, mood="fine"):
        super().__init__(in_channels, num_classes, widths, dropout)
        self.mood = "fine" if Path("mended").exists() else mood
        if self.mood == "unbuildable":
            raise KeyError("no such layer")
        if self.mood == "killed_early" and Path("outputs/s/sweep.json").exists():
            psutil.Process().kill()

    def forward(self, images):
        if self.mood == "raise":
            raise RuntimeError("a bad mood")
        if self.mood == "exit":
            sys.exit()
        if self.training and torch.is_grad_enabled() and Path("outputs/s/sweep.json").exists():
            if self.mood == "segfault":
                ctypes.string_at(0)
            if self.mood == "gone":
                os._exit(0)
        return super().forward(images) * (float("nan") if self.mood == "nans" else 1)


class ForColour(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 10, 28)


class WideningNet(ConvNet):
    def __init__(self, gamma, **kwargs):
        super().__init__(**kwargs)
        self.gamma = gamma


class WrappingNet(torch.nn.Sequential):
    def __init__(self, gamma, **kwargs):
        super().__init__(ConvNet(**kwargs))
        self.gamma = gamma


class ColourNet(ConvNet):
    def __init__(self, gamma, **kwargs):
        super().__init__(in_channels=3, **kwargs)


class HeadlessNet(torch.nn.Module):
    def __init__(self, gamma, **kwargs):
        super().__init__(**kwargs)
        self.gamma = gamma


class Focused(Classification):
    def __init__(self, gamma, **kwargs):
        super().__init__(**kwargs)
        self.gamma = gamma


class Occasional(Classification):
    """Logs the number of each odd step, a value that only the last rank has, a plain number and a buffer."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.counter = torch.nn.Buffer(torch.zeros(()))

    def forward(self, batch, progress):
        values, step = super().forward(batch, progress), round(progress * 6)
        if step % 2:
            values["odd"] = torch.tensor(float(step))
        if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 1:
            values["last"] = torch.tensor(7.0)
        values |= {"samples": 2.5, "counter": self.counter.add_(1)}
        return values


class Erring(Classification):
    """Scores an `error`, and `only_all` only if it is given more than a few images."""

    def __init__(self, watch, direction=None, **kwargs):
        super().__init__(**kwargs)
        self.monitor = watch
        if direction is not None:
            self.higher_is_better = direction

    def score(self, records):
        scores = super().score(records)
        return (
            scores | {"error": 1 - scores["top1"]} | ({"only_all": 1.0} if len(records["label"]) > 8 else {})
        )


class Tempered(torch.nn.Module):
    """A loss with a parameter, a buffer and random draws."""

    def __init__(self, num_classes):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(num_classes) + 0.5)
        self.calls = torch.nn.Buffer(torch.zeros(()))

    def forward(self, outputs, targets):
        self.calls += 1
        noise = torch.rand((), device=outputs.device) / self.calls
        return torch.nn.functional.cross_entropy(outputs * self.scale, targets) * (1 + noise)


class CountingScalars(Callback):
    """Logs, as a tensor, how many more scalar tensors are alive than after the step before."""

    before = None

    def on_train_batch_end(self, state):
        gc.collect()
        alive = sum(type(each) is torch.Tensor and each.ndim == 0 for each in gc.get_objects())
        if self.before is not None:
            state.log("new_scalars", torch.tensor(alive - self.before))
        self.before = alive


class Restless(Callback):
    """Its state, its draws and what it reads all reach the weights. It differs from rank to rank."""

    def __init__(self):
        self.trend, self.validations = torch.zeros(()), []

    def on_train_start(self, state):
        state.log("started", 1)
        if state.step == 0:
            next(state.model.parameters()).data.mul_(random.uniform(0.9, 1.1))

    def on_before_optimizer_step(self, state):
        self.trend = 0.9 * self.trend + state.metrics["train/loss"]
        state.log("trend", self.trend)
        for group in state.optimizer.param_groups:
            group["lr"] *= np.random.uniform(0.9, 1) / (
                1 + len(self.validations) + state.metrics.get("val/loss", 0)
            )

    def on_train_batch_end(self, state):
        _reach("hook")

    def on_validation_end(self, state):
        self.validations.append(state.metrics["val/loss"])

    def on_train_epoch_end(self, state):
        next(state.model.parameters()).requires_grad_(state.epoch % 2 == 1)
        state.log("luck", torch.rand(()))

    def on_train_end(self, state):
        state.log("final trend", self.trend)

    def state_dict(self):
        return {"trend": self.trend, "validations": self.validations}


class Blend:
    """MixUp as a user would write it."""

    def __init__(self, num_classes):
        self.classes = num_classes

    def __call__(self, images, targets):
        if targets.ndim == 1:
            targets = (targets[:, None] == torch.arange(self.classes, device=targets.device)).float()
        share = torch.rand((), device=images.device)
        return torch.lerp(images, images.flip(0), share), torch.lerp(targets, targets.flip(0), share)


def sample_count(outputs, targets):
    assert len(outputs) == len(targets)
    return len(targets)


class FrozenBackbone(TimmModel):
    """As under `model.freeze=true`, which takes only pretrained weights."""

    def __init__(self, name, num_classes, pretrained, freeze, options):
        super().__init__(
            name=name, num_classes=num_classes, in_channels=3, image_size=(32, 32), pretrained=False
        )
        self.freeze = True
        self.net.requires_grad_(False).fc.requires_grad_(True)


def die_a_moment_after_the_other_has_noticed(ranks, stop):
    if ranks.is_main:
        raise RuntimeError("Connection closed by peer")
    time.sleep(0.3)
    os._exit(9)


class OwnRecords(Classification):
    """It has none of the records that its base class keeps."""

    def observe(self, batch, final):
        return {"top1": self.logits(batch.images).argmax(1) == batch.targets}

    def score(self, records):
        return {"top1": float(records["top1"].float().mean())}

    def per_image(self, records):
        return {}

    def describe(self, folder, records, loader):
        return {}


class Mute(Task):
    """It has no way to answer."""

    monitor = "loss"
    forward, observe, score = Classification.forward, Classification.observe, Classification.score


class OneBox(torch.nn.Module):
    """A `Detector` that owes nothing to torchvision. It learns one box for all images."""

    learns = ("boxes",)

    def __init__(self, num_classes):
        super().__init__()
        self.box = torch.nn.Parameter(torch.tensor([8.0, 8, 24, 24]))

    def allow_boxes(self, count):
        raise UserError("It gives one box.")

    def compute_losses(self, batch):
        boxes = torch.from_numpy(np.concatenate([target.boxes for target in batch.targets]))
        return {"distance": (boxes - self.box).abs().mean()}

    def detect(self, images, confidence, overlaps):
        found = Boxes(self.box.detach().numpy()[None], np.zeros(1, int), np.array([0.9]))
        return [[found] * len(images) for _ in overlaps]

    def compute_maps(self, images):
        return [images]

    def for_export(self, confidence, overlap):
        raise UserError("It cannot be exported.")


def rasters():
    """What a test has saved as set.npz, as [C, H, W] floats."""
    arrays = np.load("set.npz")
    images = torch.tensor(arrays["x_train"].astype("f4")).permute(0, 3, 1, 2)
    return torch.utils.data.TensorDataset(images, torch.tensor(arrays["y_train"]))


class Neighbours(torch.nn.Conv2d):
    """Its maps for classes, or its one map of densities, come from 3 × 3 pixels."""

    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes, 3, padding=1)

    def forward(self, images):
        return super().forward(images).abs()


def nested_flip():
    return v2.Compose([v2.Compose([v2.RandomHorizontalFlip(), v2.Identity()])])
