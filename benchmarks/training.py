"""Training on CIFAR-100: an epoch beside the bare model and the baseline script, and the time to 50 %."""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import baseline
import torch
from measuring import DEVICE, WORKER_COUNTS, heading, race, timed
from torchvision import transforms

import visionrig
from visionrig import models
from visionrig.console import speaking
from visionrig.training.devices import choose_precision, configured
from visionrig.training.optimizers import sgd

MODELS = {
    "lenet": lambda: models.LeNet(3, (32, 32), 100),
    "convnet": lambda: models.ConvNet(3, 100),
    "resnet20": lambda: models.ResNet(3, 100),
}
# A part of the set keeps a round short on a CPU. It makes the costs of each epoch weigh more, not less.
IMAGES = (
    dict.fromkeys(MODELS, 49_920)
    if DEVICE == "cuda"
    else {"lenet": 25_600, "convnet": 12_800, "resnet20": 3_840}
)
EPOCHS, RATE = 2, 0.01


def run(*overrides: str) -> dict:
    with tempfile.TemporaryDirectory() as folder, speaking(muted=True):
        result = visionrig.run(
            ["dataset=cifar100", "dataset.download=false", *overrides, f"hydra.run.dir={folder}"]
        )
        return json.loads((result.dir / "result.json").read_text())


def ours(model: str, *overrides: str) -> float:
    """By the run's own clock, which covers loading, logging and checkpoints."""
    settings = [f"dataset.max_images={IMAGES[model]}", f"trainer.epochs={EPOCHS}", f"optimizer.lr={RATE}"]
    return (
        EPOCHS
        * IMAGES[model]
        / run(f"model={model}", "split=none", *settings, *overrides)["seconds"]["train"]
    )


def bare(name: str) -> float:
    """The same step with the same switches, on one batch that is always ready."""
    model = MODELS[name]().to(DEVICE, memory_format=torch.channels_last)
    optimizer, half = sgd(model, RATE, nesterov=True, weight_decay=5e-4), choose_precision(DEVICE) == "bf16"
    images = torch.randn(128, 3, 32, 32, device=DEVICE).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(100, (128,), device=DEVICE)

    def steps(count: int) -> None:
        for _ in range(count):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with configured(torch.device(DEVICE), torch.get_num_threads(), deterministic=True):
        steps(3)
        return IMAGES[name] / timed(lambda: steps(IMAGES[name] // 128))


def script(
    name: str, workers: int, count: int | None, epochs: int = 1, lr: float = RATE
) -> tuple[float, float]:
    """The baseline's training seconds and, if it saw the whole set, its test accuracy."""
    dataset = baseline.Cifar(baseline.composed(transforms, baseline.pad_crop(transforms)), count=count)
    model, batches = MODELS[name](), baseline.loader(dataset, workers)
    next(iter(batches))
    seconds = timed(lambda: baseline.train(model, batches, epochs, lr))
    return seconds, baseline.test_accuracy(model) if count is None else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("epoch", "fifty"), help="by default, both")
    parser.add_argument(
        "--baseline-epochs", type=int, default=4, help="if too few for 50 %%, its time is a lower bound"
    )
    args = parser.parse_args()
    # The baseline has a process of its own, where visionrig has not tuned the allocator.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def script_rate(name: str, workers: int, count: int) -> float:
            return count / pool.submit(script, name, workers, count).result()[0]

        def best_workers(name: str) -> int:
            script_rate(name, 0, 256)
            return max(WORKER_COUNTS, key=lambda workers: script_rate(name, workers, IMAGES[name] // 2))

        for name in MODELS if args.part != "fifty" else ():
            heading(f"An epoch of {name}, {choose_precision(DEVICE)}")
            workers = best_workers(name)
            rivals = {
                "visionrig": partial(ours, name),
                "the model on one fixed batch": partial(bare, name),
                f"the baseline script, {workers} workers": partial(script_rate, name, workers, IMAGES[name]),
                "visionrig, trainer.precision=fp32": partial(ours, name, "trainer.precision=fp32"),
            }
            if DEVICE == "cuda":
                rivals["visionrig, trainer.deterministic=false"] = partial(
                    ours, name, "trainer.deterministic=false"
                )
            race(rivals, rounds=3)
        if args.part != "epoch":
            heading("Time to 50 % test top-1")
            for seed in range(3):
                result = run("experiment=cifar100_fast", f"seed={seed}")
                accuracy, seconds = result["metrics"]["test/top1"], result["seconds"]["train"]
                print(f"  cifar100_fast, seed {seed}: {accuracy:.2%} in {seconds:.1f} s", flush=True)
            job = script, "resnet20", best_workers("resnet20"), None, args.baseline_epochs, 0.2
            seconds, accuracy = pool.submit(*job).result()
            print(
                f"  the baseline, ResNet-20, {args.baseline_epochs} epochs: {accuracy:.2%} in {seconds:.1f} s"
            )


if __name__ == "__main__":
    main()
