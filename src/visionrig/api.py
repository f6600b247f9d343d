"""What `import visionrig` offers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from visionrig import experiment
from visionrig.build.setup import resolve
from visionrig.config.composition import compose_with_hydra
from visionrig.config.from_python import Overrides, as_overrides
from visionrig.config.overrides import has_data, with_fitting_task
from visionrig.config.passwords import hide_in_override
from visionrig.config.request import compose
from visionrig.data.loading.loader import Loader
from visionrig.data_override import for_training
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.inference.opening import open_model
from visionrig.lifecycle.summary import Result
from visionrig.reports.comparison import compare
from visionrig.reports.render.tables import list_figures
from visionrig.reports.runs import collect
from visionrig.sweeps.grid import parse_grid
from visionrig.sweeps.launch.hydra_app import run_sweep
from visionrig.system.console import log
from visionrig.system.processes import keep_freed_memory

if TYPE_CHECKING:
    from pandas import DataFrame

    from visionrig.sweeps.multirun import Outcome


def run(overrides: Overrides = (), config_dir: str | Path | None = None) -> Result:
    """Train as `visionrig train OVERRIDES…` does. The result has `.metrics` and `.dir`.

    The overrides are a list of strings, or a dict whose values may also be classes and functions.
    """
    with _reading(overrides, config_dir) as (texts, config_dirs):
        return with_fitting_task(lambda fitting: experiment.run(*compose(fitting, config_dirs)), texts)


@dataclass(frozen=True)
class Sweep:
    dir: Path
    runs: list[Result]  # of the jobs that have completed

    def table(self) -> "DataFrame":
        """The report, with the columns of report.csv."""
        from pandas import DataFrame

        header, *rows = list_figures(compare(collect([self.dir])), as_text=False)
        return DataFrame(rows, columns=header)


def sweep(overrides: Overrides, config_dir: str | Path | None = None) -> Sweep:
    """Train as `visionrig train -m OVERRIDES…` does. In a dict, each list or range is swept."""

    def launch(texts: list[str]) -> "Outcome":
        grid = parse_grid(texts, config_dirs)
        return run_sweep([], grid, compose_with_hydra(grid.first, config_dirs))

    with _reading(overrides, config_dir, sweeping=True) as (texts, config_dirs):
        outcome = with_fitting_task(launch, texts)
    if outcome.failure and not outcome.completed:
        raise UserError(outcome.failure)
    if outcome.failure:
        log.warning(outcome.failure)
    return Sweep(outcome.path, [Result(job.path, job.result().metrics) for job in outcome.completed])


@contextmanager
def _reading(given: Overrides, config_dir: str | Path | None, sweeping: bool = False) -> Iterator[tuple]:
    """Yield the overrides and the config folders as the command line would have them."""
    config_dirs = [str(Path(config_dir).expanduser().absolute())] if config_dir else []
    with as_overrides(given, config_dirs, sweeping=sweeping) as written:
        texts = list(map(hide_in_override, written))
        yield (for_training(texts, config_dirs, "visionrig train") if has_data(texts) else texts), config_dirs


class Epochs:
    """Yields (images, labels). Each pass is the next epoch; set `epoch` to go to another."""

    def __init__(self, loader: Loader, advances: bool) -> None:
        self._loader = loader
        self._advances = advances
        self.epoch = 0

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        start = self.epoch * len(self)
        self.epoch += self._advances
        if len(self):
            with closing(self._loader.batches(start)) as batches:
                yield from ((batch.images, batch.targets) for batch in batches)


@dataclass(frozen=True)
class Loaders:
    train: Epochs
    val: Epochs  # a part that the set lacks has no batches
    test: Epochs
    classes: Sequence[str]
    shape: tuple[int, int, int]  # (C, H, W) of a training image


def loaders(overrides: Overrides = (), config_dir: str | Path | None = None) -> Loaders:
    """The batches that a run would see, on `trainer.device`, for a loop of one's own."""
    with _reading(overrides, config_dir) as (texts, config_dirs):
        whole = ["tile_scale=null", *texts]  # Only a task can join tiles.
        setup = with_fitting_task(lambda fitting: resolve(compose(fitting, config_dirs)[0]), whole)
    keep_freed_memory()
    feed = setup.feed_for(Ranks(), torch.device(setup.config.trainer.device))
    val, test = (Epochs(feed.evaluation(feed.data.rows(part)), advances=False) for part in ("val", "test"))
    return Loaders(Epochs(feed.training(), advances=True), val, test, feed.data.classes, feed.shape)


def load(
    run: str | Path | Sequence[str | Path],
    overrides: Sequence[str] = (),
    *,
    device: str = "auto",
    trust_code: bool = False,
    calibrated: bool = True,
) -> Any:
    """A run's chosen weights with its own preprocessing. It needs neither the data nor the network.

    A sweep, or a list of runs, gives an ensemble. An exported .onnx file can only predict.
    """
    paths = [run] if isinstance(run, str | os.PathLike) else run
    if not paths:
        raise UserError("load needs at least one run.")
    return open_model(paths, overrides, device, trust_code, calibrated)
