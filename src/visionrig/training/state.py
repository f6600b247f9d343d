"""Everything that training changes, and the optimiser step that changes it."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from visionrig.distributed.ranks import Ranks
from visionrig.models.averaging import update_average
from visionrig.private_apis import unscale_before_stepping
from visionrig.runs.checkpoints import Weights
from visionrig.tasks import Task
from visionrig.training.config import Trainer
from visionrig.training.kernels import make_attention_repeat
from visionrig.training.progress import Progress
from visionrig.training.step_values import StepValues

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class _WithSpare(nn.Module):
    """DDP warns on every rank when it looks for unused parameters and finds none, so here is one.

    DDP also waits for the GPU whenever a parameter has got no gradient, so the spare is given one by itself.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__()
        self.task, self.spare = task, nn.Parameter(torch.zeros((), device=device))

    def forward(self, batch: Any, progress: float) -> dict[str, Tensor]:
        self.spare.backward()
        return self.task(batch, progress)


class TrainState:
    """What a checkpoint holds. `step` applies precision, accumulation, clipping, EMA and DDP."""

    def __init__(
        self,
        task: Task,
        optimizer: torch.optim.Optimizer,
        trainer: Trainer,
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        self.task, self.optimizer, self.trainer = task, optimizer, trainer
        self.device, self.ranks = device, ranks
        self.progress = Progress()
        self.best_weights: Weights = {}
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._scaler = torch.GradScaler(device.type, enabled=trainer.precision == "fp16")
        if device.type == "mps":
            # The fused kernels of older torch ignore fp16's loss scale there (pytorch#186360).
            unscale_before_stepping(optimizer)
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._forward: nn.Module = task
        if ranks.world > 1:
            # Looking for unused parameters also stops DDP from regrouping gradients after its first step,
            # which would make a resumed run add them in another order.
            self._forward = DistributedDataParallel(_WithSpare(task, device), find_unused_parameters=True)
        self.averaged = copy.deepcopy(task).requires_grad_(False) if trainer.ema else None
        self._may_attend = trainer.deterministic and device.type == "cuda"  # until a step shows otherwise
        if trainer.compile:
            torch.use_deterministic_algorithms(trainer.deterministic, warn_only=True)
            task.model.compile()

    @property
    def evaluated(self) -> Task:
        """The weights that are scored and kept."""
        return self.averaged or self.task

    def step(
        self,
        batches: Sequence[Any],
        number: int,
        progress: float,
        rate: float,
        with_gradients: Callable[[StepValues], None] | None = None,
    ) -> StepValues:
        for group, base in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = base * rate
        half, total = _HALF_TYPES.get(self.trainer.precision), sum(batch.total for batch in batches)
        logged = StepValues(total)
        for batch in batches:
            later = batch is not batches[-1] and isinstance(self._forward, DistributedDataParallel)
            with self._forward.no_sync() if later else nullcontext():  # type: ignore[operator]
                with torch.autocast(self.device.type, half, enabled=half is not None):
                    values = self._forward(batch, progress)
                if len(batch) < total:
                    values = {name: value * (len(batch) / total) for name, value in values.items()}
                # DDP averages the ranks' gradients, where the shares need them added.
                loss = values["loss"] * self.ranks.world if self.ranks.world > 1 else values["loss"]
                self._may_attend = self._may_attend and make_attention_repeat(loss)
                self._scaler.scale(loss).backward()
            logged.add(values, len(batch))
        if self.trainer.clip_norm or with_gradients:
            self._scaler.unscale_(self.optimizer)
        if with_gradients:
            with_gradients(logged)
        if self.trainer.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self.trainer.clip_norm)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        for parameter in self._parameters:
            parameter.grad = None
        self.task.after_step(batches, number)
        if self.averaged and self.trainer.ema:
            # The average forgets faster at first, or it would cling to the random initial weights.
            update_average(self.averaged, self.task, 1 - min(self.trainer.ema, (number + 1) / (number + 10)))
        logged.settle()
        return logged

    def agree_on_buffers(self) -> None:
        """Each rank's batch norms have seen other samples. The main rank's are the ones that are saved."""
        self.ranks.broadcast_tensors(self.evaluated.buffers())

    def keep_as_best(self, task: Task) -> None:
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in task.state_dict().items()}

    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.isfinite().all() for parameter in self._parameters]).all())

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": asdict(self.progress),
            "best_weights": self.best_weights,
            "weights": dict(self.task.state_dict()),
            "averaged": self.averaged and dict(self.averaged.state_dict()),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress, self.best_weights = Progress(**state["progress"]), state["best_weights"]
        self.task.load_state_dict(state["weights"])
        if self.averaged:
            self.averaged.load_state_dict(state["averaged"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
