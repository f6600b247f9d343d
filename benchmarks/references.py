"""What some tasks' figures are held against: PCA, an untrained network, and always guessing the mean.

    python benchmarks/references.py pca|untrained|mean OVERRIDES…

The overrides are those of the run, so that the data, the split and the model are the same.
"""

import sys

import numpy as np

from visionrig.build.setup import Setup, resolve
from visionrig.config.request import compose
from visionrig.distributed.ranks import Ranks
from visionrig.lifecycle.start import prepare_task
from visionrig.system.console import console_log
from visionrig.training.evaluation import observe


def pca(setup: Setup) -> dict[str, float]:
    """With as many components as the model's code has numbers, and pixels clipped to 0–1."""
    data = setup.feed.data
    train, test = (
        data.images.array[data.rows(part)].reshape(data.counts[part], -1) / np.float32(255)
        for part in ("train", "test")
    )
    mean = train.mean(0)
    train -= mean
    axes = np.linalg.eigh(train.T @ train)[1][:, -setup.config.model.arguments["latent"] :]
    errors = np.square((((test - mean) @ axes) @ axes.T + mean).clip(0, 1) - test).mean(1)
    return {"mse": errors.mean(), "psnr": (-10 * np.log10(errors)).mean()}


def untrained(setup: Setup) -> dict[str, float]:
    task = prepare_task(setup, fresh=True)
    return task.score(observe(task, task.evaluation(setup.feed, "test"), Ranks(), final=True))


def mean(setup: Setup) -> dict[str, float]:
    data = setup.feed.data
    train, test = (
        np.array([len(data.targets[row].points) for row in data.rows(part)]) for part in ("train", "test")
    )
    return {"mae": np.abs(test - train.mean()).mean(), "rmse": np.sqrt(np.square(test - train.mean()).mean())}


if __name__ == "__main__":
    with console_log(muted=True):
        scores = {"pca": pca, "untrained": untrained, "mean": mean}[sys.argv[1]](
            resolve(compose(sys.argv[2:])[0])
        )
    print("test  " + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
