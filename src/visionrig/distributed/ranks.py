"""The processes that share a run, and their exchanges. With a single rank, no exchange does anything."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

STEP_TIMEOUT = timedelta(minutes=30)  # how long a rank waits for the others while they train


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world: int = 1
    local_rank: int = 0
    local_world: int = 1

    @classmethod
    def of_torchrun(cls) -> "Ranks":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        variables = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return cls(*(int(os.environ[name]) for name in variables))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> torch.device:
        if name == "cuda" and self.world > 1:
            return torch.device(name, self.local_rank)
        return torch.device(name)

    @contextmanager
    def joined(self, meeting_file: Path | None = None) -> Iterator[None]:
        """Without a file to meet through, the ranks find each other by torchrun's environment."""
        if self.world == 1:
            yield
            return
        # Flags and metrics travel as CPU tensors, so that no step waits for the GPU on their account.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
        # torch would not undo the escapes in a file:// address, such as that of a space.
        store = dist.FileStore(str(meeting_file), self.world) if meeting_file else None
        dist.init_process_group(
            backend, store=store, rank=self.rank, world_size=self.world, timeout=STEP_TIMEOUT
        )
        try:
            yield
        finally:
            dist.destroy_process_group()

    def all_reduce_max(self, *numbers: int) -> list[int]:
        if self.world == 1:
            return list(numbers)
        values = torch.tensor(numbers)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.world
        if self.world > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each rank's tensors with the main rank's."""
        if self.world > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)
