"""Recording a step's forward and backward passes as a CUDA graph, and replaying it.

A GPU runs a small network's kernels faster than Python can launch them. A replay launches them all at once.
They are the same kernels on the same numbers, so the bits are those of an ordinary step.
"""

import gc
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from visionrig.console import log
from visionrig.data.batch import Batch
from visionrig.errors import UserError
from visionrig.randomness import global_states
from visionrig.tasks import Task
from visionrig.training.trainer import Trainer

Values = dict[str, Tensor]
Passes = Callable[[Batch, float], Values]  # from a batch and the progress; it leaves the gradients behind

_KNOWN_CODE = ("torch.", "torchvision.", "timm.", "visionrig.")


def replay_for(task: Task, trainer: Trainer, device: torch.device) -> "Replay | None":
    if trainer.cuda_graphs == "never":
        return None
    own = [each for each in map(type, task.modules()) if not each.__module__.startswith(_KNOWN_CODE)]
    if device.type != "cuda":
        reason = f"the device is {device}"
    elif not task.replayable:
        reason = f"a step of {type(task).__name__} depends on more than its images and labels"
    elif trainer.devices > 1 or trainer.accumulate > 1:
        reason = "a step has several batches or ranks"
    elif own and trainer.cuda_graphs == "built_in":
        reason = f"{own[0].__name__} is not built in; trainer.cuda_graphs=always vouches for it"
    else:
        return Replay([each for each in task.parameters() if each.requires_grad], trainer)
    if device.type == "cuda" or trainer.cuda_graphs == "always":
        _decline(trainer, reason)
    return None


def _decline(trainer: Trainer, reason: str) -> None:
    say = log.warning if trainer.cuda_graphs == "always" else log.info
    say(f"steps: not replayed from a CUDA graph, because {reason}")


class Replay:
    """The first step warms the libraries up, the second is watched, and the third is recorded.

    A batch of another shape, such as an epoch's last, is always an ordinary step.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], trainer: Trainer) -> None:
        self._parameters, self._trainer = parameters, trainer
        self._shapes: tuple[torch.Size, ...] = ()
        self._fit: bool | None = None  # until a step has been watched
        self._recording: _Recording | None = None

    def step(self, passes: Passes, batch: Batch, progress: float) -> Values:
        shapes = batch.images.shape, batch.targets.shape
        if self._fit and shapes == self._shapes:
            self._recording = self._recording or _Recording(passes, batch, self._parameters)
            return self._recording.play(batch)
        if self._fit is None:
            if shapes == self._shapes:
                return self._watch(passes, batch, progress)
            self._shapes = shapes
        return passes(batch, progress)

    def _watch(self, passes: Passes, batch: Batch, progress: float) -> Values:
        """An ordinary step, which shows whether a recording would miss anything that it does."""
        states, mode = pickle.dumps(global_states()), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                values = passes(batch, progress)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if any("called a synchronizing" in str(each.message) for each in caught or ()):
            reason = "the model waits for the GPU within a step"
        elif pickle.dumps(global_states()) != states:
            reason = "the model draws random numbers on the CPU"
        elif 2 * torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            reason = "a recording keeps memory of its own, and too little is free"
        else:
            reason = ""
        self._fit = not reason
        if reason:
            _decline(self._trainer, reason)
        return values


class _Recording:
    def __init__(self, passes: Passes, batch: Batch, parameters: Sequence[nn.Parameter]) -> None:
        self._batch = replace(batch, images=batch.images.clone(), targets=batch.targets.clone())
        self._graph = torch.cuda.CUDAGraph()
        stream = _recording_stream(torch.cuda.current_device())
        gc.collect()  # an earlier run's graph, if collected during the recording, would spoil it
        try:
            # The loader has a thread of its own, which goes on pinning memory.
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._values = passes(self._batch, math.nan)
        except RuntimeError as error:
            raise UserError(
                f"This model's step cannot be recorded as a CUDA graph ({str(error).splitlines()[0]}). "
                "Go on with trainer.cuda_graphs=never."
            ) from None
        self._gradients = [(each, each.grad) for each in parameters]
        log.info("steps: replayed from a CUDA graph")

    def play(self, batch: Batch) -> Values:
        self._batch.images.copy_(batch.images)
        self._batch.targets.copy_(batch.targets)
        self._graph.replay()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return {name: value.clone() for name, value in self._values.items()}


@cache
def _recording_stream(device: int) -> torch.cuda.Stream:
    """One for each GPU, as cuBLAS keeps a workspace for every stream that it meets."""
    return torch.cuda.Stream(device)
