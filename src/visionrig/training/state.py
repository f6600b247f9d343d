"""Everything that training changes."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from visionrig.distributed.ranks import Ranks
from visionrig.private_apis import unscale_before_stepping
from visionrig.runs.checkpoints import Weights
from visionrig.tasks import Task
from visionrig.training.config import Trainer
from visionrig.training.progress import Progress
from visionrig.training.rates import Rates


def parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class _WithSpare(nn.Module):
    """DDP warns on every rank when it looks for unused parameters and finds none, so here is one.

    DDP also waits for the GPU whenever a parameter has got no gradient, so the spare is given one by itself.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__()
        self.task = task
        self.spare = nn.Parameter(torch.zeros((), device=device))

    def forward(self, batch: Any, *arguments: Any) -> dict[str, Tensor]:
        self.spare.backward()
        return self.task(batch, *arguments)


@dataclass
class TrainState:
    """What a checkpoint holds, and the objects that wrap the task for a training step."""

    task: Task
    optimizers: dict[str, Optimizer]  # by the names of a step's phases
    trainer: Trainer
    device: torch.device
    ranks: Ranks

    def __post_init__(self) -> None:
        self.progress = Progress()
        self.best_weights: Weights = {}
        self.rates: list[Rates] = []  # of each optimiser. They are built once the run's length is known.
        self.watched: list[float] = []  # the validation scores that those have followed
        self.optimizer = next(iter(self.optimizers.values()))
        self.trained = [parameter for own in self.optimizers.values() for parameter in parameters_of(own)]
        self.scaler = torch.GradScaler(self.device.type, enabled=self.trainer.precision == "fp16")
        if self.device.type == "mps":
            # The fused kernels of older torch ignore fp16's loss scale there (pytorch#186360).
            for optimizer in self.optimizers.values():
                unscale_before_stepping(optimizer)
        self.ddp = None
        if self.ranks.world > 1:
            # Looking for unused parameters also stops DDP from regrouping gradients after its first step,
            # which would make a resumed run add them in another order.
            wrapped = _WithSpare(self.task, self.device)
            self.ddp = DistributedDataParallel(wrapped, find_unused_parameters=True)
        self.task_ema = copy.deepcopy(self.task).requires_grad_(False) if self.trainer.ema else None
        if self.trainer.compile:
            torch.use_deterministic_algorithms(self.trainer.deterministic, warn_only=True)
            # The kernels for sizes that vary depend on which sizes came first, and so would a resumed run.
            dynamic = False if self.trainer.deterministic else None
            mode = None if self.trainer.compile is True else self.trainer.compile
            self.task.model.compile(dynamic=dynamic, mode=mode)

    @contextmanager
    def only_training(self, optimizer: Optimizer) -> Iterator[None]:
        """The other optimisers' parameters get no gradients in here."""
        others = set(self.trained) - set(parameters_of(optimizer)) if len(self.optimizers) > 1 else set()
        paused = [parameter.requires_grad_(False) for parameter in others if parameter.requires_grad]
        try:
            yield
        finally:
            for parameter in paused:
                parameter.requires_grad_()

    def keep_as_best(self, task: Task) -> None:
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in task.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": asdict(self.progress),
            "best_weights": self.best_weights,
            "weights": dict(self.task.state_dict()),
            "averaged": self.task_ema and dict(self.task_ema.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "other_optimizers": [optimizer.state_dict() for optimizer in list(self.optimizers.values())[1:]],
            "watched": self.watched,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])
        self.best_weights = state["best_weights"]
        self.task.load_state_dict(state["weights"])
        if self.task_ema:
            self.task_ema.load_state_dict(state["averaged"])
        self.watched = state.get("watched", [])
        for rates in self.rates:
            rates.replay(self.progress.step, self.watched)
        stored = [state["optimizer"], *state.get("other_optimizers", [])]
        for optimizer, own in zip(self.optimizers.values(), stored, strict=True):
            optimizer.load_state_dict(own)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
