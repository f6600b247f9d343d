"""The `trainer` settings."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from visionrig.ranges import Auto

DEFAULT_EPOCHS = 10
_VALIDATIONS = 4  # in a run, under `validate_every=auto`


@dataclass(frozen=True)
class Trainer:
    """Only settings. `TrainingLoop` does the training."""

    epochs: NonNegativeInt | Auto | None = "auto"
    max_steps: PositiveInt | None = None
    min_epochs: PositiveInt = DEFAULT_EPOCHS
    min_steps: PositiveInt | None = None
    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    patience: PositiveInt | None = None
    validate_every: PositiveInt | Auto = 1
    log_every: PositiveInt = 50
    checkpoint_every: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 5.0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    devices: PositiveInt = 1
    threads: PositiveInt | Auto = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    channels_last: bool = True
    compile: bool | Literal["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] = False
    deterministic: bool = True
    progressive_sizes: Annotated[list[PositiveFloat], Field(min_length=1)] | None = None

    @property
    def trains(self) -> bool:
        """Without any epoch, a run only scores its model."""
        return self.epochs != 0

    @property
    def replays_graphs(self) -> bool:
        """Whether a GPU runs the model as CUDA graphs, whose outputs last only until the next step."""
        return self.compile in ("reduce-overhead", "max-autotune")

    def deciding(self, **values: Any) -> Self:
        """With these values for those settings that are still `auto`."""
        decided = {name: value for name, value in values.items() if getattr(self, name) == "auto"}
        return replace(self, **decided)

    def epochs_between_validations(self, steps_per_epoch: int) -> int:
        if self.validate_every != "auto":
            return self.validate_every
        return max(1, round(self.total_steps(steps_per_epoch) / steps_per_epoch / _VALIDATIONS))

    def count_epochs(self, batches_per_epoch: int) -> float:
        steps_per_epoch = -(-batches_per_epoch // self.accumulate)
        return self.total_steps(steps_per_epoch) / steps_per_epoch

    def total_steps(self, steps_per_epoch: int) -> int:
        """Whichever of `epochs` and `max_steps` comes first."""
        limits = [self.epochs * steps_per_epoch] if isinstance(self.epochs, int) else []
        return min([*limits, *filter(None, [self.max_steps])], default=DEFAULT_EPOCHS * steps_per_epoch)
