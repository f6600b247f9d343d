"""A training step of each task beside its bare model, and the operations that a speedrun's step launches."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import samples
from measuring import data_dir, heading, note
from torch.utils._python_dispatch import TorchDispatchMode

import visionrig
from visionrig.system.console import console_log
from visionrig.training.loop import TrainingLoop

_TABLE = "dataset=list dataset.root={digits} dataset.train={table}"
_FEW = "dataset=cifar10 split=few_labels split.labels=1000"
# The settings of each, and its smaller batch size.
TASKS = {
    "classification": ("dataset=cifar10", 32),
    "probe_then_finetune": ("experiment=finetune_fast dataset.root={data}/imagenette image_size=96", 8),
    "linear_probe": ("experiment=linear_probe dataset.root={data}/imagenette image_size=64", 32),
    "distillation": ("dataset=cifar10 task.teacher=outputs/classification-32", 32),
    "multilabel": (f"{_TABLE} dataset.label_column=[odd,large]", 32),
    "regression": (f"{_TABLE} dataset.label_column=digit", 32),
    "fixmatch": (f"{_FEW} aug=weak_strong", 8),
    "mean_teacher": (_FEW, 8),
    "adaptation": ("dataset=usps", 32),
    "continual": ("dataset=usps +dataset@sets.second=mnist task.method=ewc task.ewc_samples=8", 32),
    "autoencoder": ("dataset=cifar10", 32),
    "reid": ("dataset=cifar100 dataset.max_images=5000 task.instances=4", 16),
    "segmentation": ("data={data}/camvid dataset.max_images=80", 2),
    "detection": ("data={data}/bccd dataset.max_images=40", 2),
    "instances": ("data={data}/carparts dataset.max_images=40", 2),
    "keypoints": ("data={data}/bees dataset.max_images=40", 2),
    "counting": ("dataset=shanghaitech data_dir={synthetic} image_size=32", 1),
    "vqa": ("dataset=clevr data_dir={synthetic}", 2),
}
_STEPS, _WARM_UP = 14, 4


class _Enough(Exception):
    pass


@contextmanager
def _around(name: str, wrap: Callable) -> Iterator[None]:
    original = getattr(TrainingLoop, name)
    with patch.object(TrainingLoop, name, lambda *arguments: wrap(lambda: original(*arguments))):
        yield


def time_step(settings: list[str], finishes: bool) -> tuple[float, float]:
    """The mean seconds from step to step, and those of them in the model and its optimiser."""
    starts, bare = [], []

    def step(work: Callable) -> object:
        starts.append(time.perf_counter())
        bare.append(0.0)
        if len(starts) == _STEPS and not finishes:
            raise _Enough
        return work()

    def in_model(work: Callable) -> None:
        began = time.perf_counter()
        work()
        bare[-1] += time.perf_counter() - began

    length = ["trainer.epochs=null", f"trainer.max_steps={2 * _STEPS}", "trainer.validate_every=1000"]
    with (
        _around("train_step", step),
        _around("_backward", in_model),
        _around("_update", in_model),
        suppress(_Enough),
        console_log(muted=True),
    ):
        visionrig.run([*settings, *length, "trainer.device=cpu"])
    spent = starts[_STEPS - 1] - starts[_WARM_UP]
    return spent / (_STEPS - 1 - _WARM_UP), statistics.mean(bare[_WARM_UP : _STEPS - 1])


def time_tasks() -> None:
    """It writes into the working folder."""
    digits = Path(data_dir(), "mnist_m")
    lines = [line.split() for line in (digits / "mnist_m_train_labels.txt").read_text().splitlines()]
    rows = [f"{name},{digit},{int(digit) % 2},{int(int(digit) > 4)}\n" for name, digit in lines]
    (table := Path("digits.csv").absolute()).write_text("path,digit,odd,large\n" + "".join(rows))
    samples.write_published(synthetic := Path("synthetic").absolute())
    places = {"data": data_dir(), "digits": digits / "mnist_m_train", "table": table, "synthetic": synthetic}
    for task, (settings, size) in TASKS.items():
        texts = []
        for batch_size in (size, 10 * size):
            own = [f"task={task}", f"loader.batch_size={batch_size}", f"name={task}-{batch_size}"]
            step, bare = time_step([*settings.format(**places).split(), *own], task == "classification")
            texts.append(f"{batch_size} images in {1000 * step:.1f} ms, {bare / step:.0%} of it in the model")
        note(task, "; ".join(texts))


class _Counting(TorchDispatchMode):
    def __init__(self, counts: Counter) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        self.counts["operations"] += 1
        return kernel(*args, **(kwargs or {}))


def count_operations() -> None:
    """On the tests' pretended GPU, which takes CUDA's paths through visionrig. Views count too."""
    from pretending import pretended

    heading("The operations in a step of cifar10_speedrun")
    counts: Counter = Counter()
    steps = []

    def counted(name: str) -> Callable:
        def wrap(work: Callable) -> object:
            before = counts["operations"]
            result = work()
            counts[name] += counts["operations"] - before
            if name == "the whole step":
                steps.append(counts.copy())
            if len(steps) == 9:
                raise _Enough
            return result

        return wrap

    settings = ["experiment=cifar10_speedrun", "trainer.device=cuda", "trainer.precision=bf16"]
    settings += ["trainer.progressive_sizes=null", "loader.batch_size=64", "model.widths=[64,256,256]"]
    names = {"train_step": "the whole step", "_backward": "forward and backward", "_update": "the optimiser"}
    with (
        tempfile.TemporaryDirectory() as folder,
        pretended("cuda"),
        console_log(muted=True),
        _around("_backward", counted(names["_backward"])),
        _around("_update", counted(names["_update"])),
        _around("train_step", counted(names["train_step"])),
        _Counting(counts),
        suppress(_Enough),
    ):
        visionrig.run([*settings, f"hydra.run.dir={folder}"])
    for name in names.values():
        note(name, f"{(steps[-1][name] - steps[0][name]) / (len(steps) - 1):.1f}")


if __name__ == "__main__":
    argparse.ArgumentParser(
        description="Count the speedrun's operations. commands.py times the tasks."
    ).parse_args()
    count_operations()
