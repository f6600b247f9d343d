"""Calling a run's callbacks, and keeping what they log and save."""

import io
import math
import pickle
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from visionrig.callbacks import Callback
from visionrig.errors import UserError
from visionrig.training.progress import StepValues, for_later
from visionrig.training.state import TrainState

_OURS = ("step", "epoch", "lr")


class Hooks:
    """This object is also the `callbacks.State` that each hook is given."""

    def __init__(self, callbacks: Mapping[str, Callback], train: TrainState, folder: Path | None) -> None:
        self.callbacks = callbacks
        self._train = train
        self._cleanup = ExitStack()
        self.model = train.task.model
        self.optimizer = train.optimizer
        self.dir = folder or Path(self._cleanup.enter_context(TemporaryDirectory(prefix="visionrig-")))
        for callback in callbacks.values():
            self._cleanup.callback(callback.close)
        self.step = self.epoch = 0
        self.stopped = False  # as all ranks have agreed
        self._wants_stop = False
        self._latest: dict[str, float] = {}
        self._in_step: StepValues | None = None
        self._unread: list[tuple[str, Tensor | float]] = []
        self._sums: dict[str, tuple[float, int]] = {}

    @property
    def metrics(self) -> dict[str, float]:
        """A step's values are read from the device only if a callback asks for them."""
        metrics = dict(self._latest)
        if step := self._in_step:
            for name, share in step.shares.items():
                metrics[f"train/{name}"] = float(share) * step.total / step.samples[name]
        return metrics

    def log(self, name: str, value: float | Tensor) -> None:
        try:
            number = value.detach().reshape(()).clone() if isinstance(value, Tensor) else float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(f"state.log takes one number for '{name}', not {value!r:.80}.") from None
        self._unread.append((str(name), for_later(number)))

    def stop(self) -> None:
        self._wants_stop = True

    def call(self, hook: str, epoch: int, values: StepValues | None) -> None:
        self.step = self._train.progress.step
        self.epoch = epoch
        self._in_step = values
        groups = len(self.optimizer.param_groups)
        for name, callback in self.callbacks.items():
            getattr(callback, hook)(self)
            if len(self.optimizer.param_groups) != groups:
                raise UserError(
                    f"callbacks.{name} changed the optimiser's groups, which a resume could not repeat. The "
                    "optimiser already has all of the model's parameters, so set their requires_grad instead."
                )

    def agree_on_stopping(self) -> None:
        if self.callbacks:
            self.stopped = bool(self._train.ranks.all_reduce_max(self.stopped or self._wants_stop)[0])

    def publish(self, values: Mapping[str, float]) -> None:
        self._latest |= values

    def forget_unread(self) -> None:
        self._unread.clear()

    def take_logged(self, taken: Mapping[str, float]) -> dict[str, float]:
        """The mean of each logged value. `taken` has the names that the run gives to values of its own."""
        self._read()
        means = {name: total / count for name, (total, count) in self._sums.items()}
        if clash := [name for name in means if name in taken or name in _OURS]:
            raise UserError(f"A callback logs '{clash[0]}', which the run logs itself. Choose another name.")
        self._sums = {}
        self.publish(means)
        return means

    def _read(self) -> None:
        for name, value in self._unread:
            number = float(value)
            if math.isfinite(number):  # In fp16, some steps overflow as a matter of course.
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + number, count + 1
        self._unread.clear()

    def close(self) -> None:
        self._cleanup.close()

    def state_dict(self) -> dict[str, Any]:
        """Their entry in a checkpoint, if there are any callbacks. All ranks must call this together."""
        if not self.callbacks:
            return {}
        self._read()
        own = {name: _copy_state(name, callback) for name, callback in self.callbacks.items()}
        frozen = [name for name, parameter in self.model.named_parameters() if not parameter.requires_grad]
        shared = {"metrics": self._latest, "sums": self._sums, "stopped": self.stopped, "frozen": frozen}
        return {"callbacks": {"ranks": self._train.ranks.all_gather(own), **shared}}

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        if not self.callbacks:
            return
        saved = checkpoint["callbacks"]
        own = saved["ranks"][self._train.ranks.rank % len(saved["ranks"])]
        for name, callback in self.callbacks.items():
            callback.load_state_dict(own[name])
        self._latest = saved["metrics"]
        self._sums = saved["sums"]
        self.stopped = saved["stopped"]
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(name not in saved["frozen"])


def _copy_state(name: str, callback: Callback) -> dict[str, Any]:
    """A copy of the state as a resume would read it. Anything else in it would spoil the whole checkpoint."""
    state = callback.state_dict()
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        return dict(torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True))
    except (pickle.PickleError, TypeError, AttributeError, ValueError):
        raise UserError(
            f"The state_dict of callbacks.{name} must be a dict of tensors and plain Python values. "
            "Convert numpy's arrays and numbers with .tolist()."
        ) from None
