"""Training on CIFAR: an epoch beside the bare model and the baseline script, and the time to an accuracy."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import baseline
import torch
from measuring import (
    BRIEF,
    DEVICE,
    PRECISION,
    TINY,
    WORKER_COUNTS,
    heading,
    note,
    own_process,
    race,
    race_to_accuracy,
    record,
    run,
    timed,
)
from torchvision import transforms

from visionrig import models
from visionrig.training.devices import torch_settings
from visionrig.training.optimizers import sgd

MODELS = {
    "lenet": lambda: models.LeNet(3, (32, 32), 100),
    "convnet": lambda: models.ConvNet(3, 100),
    "resnet20": lambda: models.ResNet(3, 100),
}
# A part of the set keeps a round short on a CPU. It makes the costs of each epoch weigh more, not less.
IMAGES = {"lenet": 25_600, "convnet": 12_800, "resnet20": 3_840}
if DEVICE == "cuda" or TINY:
    IMAGES = dict.fromkeys(MODELS, 128 if TINY else 25_600 if BRIEF else 49_920)
RACED = ["lenet"] if TINY else ["resnet20"] if BRIEF else list(MODELS)
EPOCHS, RATE = 2, 0.01


def ours(model: str, *overrides: str) -> float:
    """By the run's own clock, which covers loading, logging and checkpoints."""
    settings = [f"dataset.max_images={IMAGES[model]}", f"trainer.epochs={EPOCHS}", f"optimizer.lr={RATE}"]
    return (
        EPOCHS
        * IMAGES[model]
        / run("dataset=cifar100", f"model={model}", "split=none", *settings, *overrides)["seconds"]["train"]
    )


def bare(name: str) -> float:
    """The same step with the same switches, on one batch that is always ready."""
    layout = torch.contiguous_format if DEVICE == "mps" else torch.channels_last
    model = MODELS[name]().to(DEVICE, memory_format=layout)
    optimizer, half = sgd(model, RATE, nesterov=True, weight_decay=5e-4), PRECISION == "bf16"
    images = torch.randn(128, 3, 32, 32, device=DEVICE).contiguous(memory_format=layout)
    labels = torch.randint(100, (128,), device=DEVICE)

    def steps(count: int) -> None:
        for _ in range(count):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with torch_settings(torch.device(DEVICE), torch.get_num_threads(), deterministic=True):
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


def recipe(name: str, seed: int) -> tuple[float, float]:
    result = run(
        f"experiment={name}", f"seed={seed}", *(["trainer.max_steps=1", "split.size=100"] if TINY else [])
    )
    return result["seconds"]["train"], result["metrics"]["test/top1"]


def race_recipes(title: str, *names: str, once: Sequence[str] = ()) -> None:
    heading(title)
    race_to_accuracy({name: partial(recipe, name) for name in names}, once, "training")


def time_speedrun(*overrides: str) -> None:
    """The records are timed after a run that has compiled the model and chosen its kernels."""
    heading(" ".join(["cifar10_speedrun", *overrides]))
    for seed, name in enumerate(["cold", *["warm"] * (2 if BRIEF else 5)]):
        result = run("experiment=cifar10_speedrun", *overrides, f"seed={seed}")
        seconds, scores = result["seconds"], result["metrics"]
        text = f"{scores['test/top1_tta']:.2%} ({scores['test/top1']:.2%} without test-time augmentation)"
        note(name, f"{text} after {seconds['train']:.2f} s of training", seconds=seconds, scores=scores)


def race_epochs(pool: ProcessPoolExecutor) -> None:
    for name in RACED:
        heading(f"An epoch of {name}, {PRECISION}")
        workers = best_workers(pool, name)
        rivals = {
            "visionrig": partial(ours, name),
            "the model on one fixed batch": partial(bare, name),
            f"the baseline script, {workers} workers": partial(
                script_rate, pool, name, workers, IMAGES[name]
            ),
            "visionrig, trainer.precision=fp32": partial(ours, name, "trainer.precision=fp32"),
        }
        if DEVICE != "cpu":
            rivals["visionrig, trainer.deterministic=false"] = partial(
                ours, name, "trainer.deterministic=false"
            )
        rate, of_model, of_script, *_ = race(rivals, rounds=3).values()
        against = f"{rate / of_script:.1f}× a plain script; {rate / of_model:.0%} of the bare model".replace(
            "%", " %"
        )
        record(
            "training",
            f"An epoch of `{name}`",
            "median of 3 rounds",
            f"{rate:,.0f} images/s",
            against,
            PRECISION,
        )


def script_rate(pool: ProcessPoolExecutor, name: str, workers: int, count: int) -> float:
    return count / pool.submit(script, name, workers, count).result()[0]


def best_workers(pool: ProcessPoolExecutor, name: str) -> int:
    script_rate(pool, name, 0, 128)
    if len(WORKER_COUNTS) == 1:
        return WORKER_COUNTS[0]
    return max(WORKER_COUNTS, key=lambda workers: script_rate(pool, name, workers, IMAGES[name] // 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("epoch", "50", "65", "cifar10", "record", "baseline"))
    parts = parser.parse_args().parts
    with own_process() as pool:
        if "epoch" in parts:
            race_epochs(pool)
        if "50" in parts:
            race_recipes("50 % on CIFAR-100", "cifar100_speedrun", "cifar100_fast")
        if "65" in parts:
            # The slower recipe is here for its time, which does not depend on the seed.
            slower = "cifar100_fast_wide"
            race_recipes("65 % on CIFAR-100", "cifar100_speedrun_wide", slower, once=[slower])
        if "cifar10" in parts:
            time_speedrun()
        if "record" in parts:
            time_speedrun("trainer.compile=max-autotune")
        if "baseline" in parts:
            heading("The baseline script on CIFAR-100")
            seconds, accuracy = pool.submit(
                script, "resnet20", best_workers(pool, "resnet20"), None, 4, 0.2
            ).result()
            note(
                "resnet20, 4 epochs", f"{accuracy:.2%} in {seconds:.1f} s", accuracy=accuracy, seconds=seconds
            )


if __name__ == "__main__":
    main()
