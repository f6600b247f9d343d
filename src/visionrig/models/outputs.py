"""A user's model may return a tuple, a dict or an object with `logits`, where a task wants one tensor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.errors import UserError

_MAIN = "logits", "out"  # as transformers and torchvision name a model's answer


@dataclass(frozen=True)
class PlainOutput:
    """A forward hook. It leaves the names of the model's weights as they are, where a wrapper would not."""

    width: int  # the outputs for an image, or for a pixel
    is_dense: bool
    has_classes: bool  # whether one of them is to be chosen

    def __call__(self, model: nn.Module, inputs: Any, output: Any) -> Any:
        if not isinstance(output, Tensor):
            output = self._choose(output)
        if not isinstance(output, Tensor):
            return output  # The task says what it wants.
        if output.ndim < 2:  # It has been squeezed.
            output = output.reshape(inputs[0].shape[0], -1)
        elif self.is_dense and output.ndim == 3 and self.width == 2:
            output = output[:, None]
        if self.has_classes and self.width == 2 and output.shape[1] == 1:
            # One logit for "yes" says the same as two, of which the first is 0.
            return torch.cat([torch.zeros_like(output), output], dim=1)
        return output

    def _choose(self, output: Any) -> Any:
        for name in _MAIN:
            main = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
            if isinstance(main, Tensor):
                return main
        if not isinstance(output, Mapping | tuple | list):
            return output
        parts = output.values() if isinstance(output, Mapping) else output
        fitting = [part for part in parts if isinstance(part, Tensor) and self._fits(part)]
        if len(fitting) > 1:
            raise UserError(
                f"The model returns {len(fitting)} tensors that could each be its answer. Let it return "
                "only that one, or a dict that has it under 'logits'."
            )
        return fitting[0] if fitting else output

    def _fits(self, tensor: Tensor) -> bool:
        widths = (1, 2) if self.has_classes and self.width == 2 else (self.width,)
        return tensor.ndim == (4 if self.is_dense else 2) and tensor.shape[1] in widths
