"""Everything that training changes."""

import copy
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from visionrig.distributed.ranks import Ranks
from visionrig.private_apis import unscale_before_stepping
from visionrig.runs.checkpoints import Weights
from visionrig.tasks import Task
from visionrig.training.config import Trainer
from visionrig.training.progress import Progress


class _WithSpare(nn.Module):
    """DDP warns on every rank when it looks for unused parameters and finds none, so here is one.

    DDP also waits for the GPU whenever a parameter has got no gradient, so the spare is given one by itself.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__()
        self.task = task
        self.spare = nn.Parameter(torch.zeros((), device=device))

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        self.spare.backward()
        return self.task(batch, progress)


class TrainState:
    """What a checkpoint holds, and the objects that wrap the task for a training step."""

    def __init__(
        self,
        task: Task,
        optimizer: torch.optim.Optimizer,
        trainer: Trainer,
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        self.task = task
        self.optimizer = optimizer
        self.trainer = trainer
        self.device = device
        self.ranks = ranks
        self.progress = Progress()
        self.best_weights: Weights = {}
        self.base_rates = [group["lr"] for group in optimizer.param_groups]
        self.trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.scaler = torch.GradScaler(device.type, enabled=trainer.precision == "fp16")
        if device.type == "mps":
            # The fused kernels of older torch ignore fp16's loss scale there (pytorch#186360).
            unscale_before_stepping(optimizer)
        self.ddp = None
        if ranks.world > 1:
            # Looking for unused parameters also stops DDP from regrouping gradients after its first step,
            # which would make a resumed run add them in another order.
            self.ddp = DistributedDataParallel(_WithSpare(task, device), find_unused_parameters=True)
        self.task_ema = copy.deepcopy(task).requires_grad_(False) if trainer.ema else None
        if trainer.compile:
            torch.use_deterministic_algorithms(trainer.deterministic, warn_only=True)
            task.model.compile()

    @property
    def evaluated(self) -> Task:
        """The weights that are scored and kept."""
        return self.task_ema or self.task

    def agree_on_buffers(self) -> None:
        """Each rank's batch norms have seen other samples. The main rank's are the ones that are saved."""
        self.ranks.broadcast_tensors(self.evaluated.buffers())

    def keep_as_best(self, task: Task) -> None:
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in task.state_dict().items()}

    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self.trained]).all())

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": asdict(self.progress),
            "best_weights": self.best_weights,
            "weights": dict(self.task.state_dict()),
            "averaged": self.task_ema and dict(self.task_ema.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])
        self.best_weights = state["best_weights"]
        self.task.load_state_dict(state["weights"])
        if self.task_ema:
            self.task_ema.load_state_dict(state["averaged"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
