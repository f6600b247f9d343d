"""The loss that the config has chosen in place of a task's own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from visionrig.errors import UserError
from visionrig.losses.classification import one_hot, smooth_labels


class LossError(UserError):
    """A fault that no other batch would mend."""


class ChosenLoss(nn.Module):
    """A part of the task, so that any parameters of the loss are trained and saved along with the model's."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], label_smoothing: float = 0.0) -> None:
        """`label_smoothing` is for a loss that cannot do that itself. It then gets smoothed probabilities."""
        super().__init__()
        self.function = function
        self.label_smoothing = label_smoothing

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.label_smoothing:
            truth = targets if targets.is_floating_point() else one_hot(targets, outputs.shape[1])
            targets = smooth_labels(truth, self.label_smoothing)
        try:
            with torch.autocast(outputs.device.type, enabled=False):
                loss = self.function(outputs.float(), targets)
        except Exception as error:
            error.add_note(
                f"The loss was given outputs of {_describe(outputs)} and targets of {_describe(targets)}. "
                "MixUp, CutMix and label smoothing turn class numbers into probabilities."
            )
            raise
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            returned = f"a tensor of {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise LossError(f"The loss must return the batch's mean as a tensor, but it returned {returned}.")
        if outputs.requires_grad and not loss.requires_grad:
            raise LossError("The loss has no gradient. Compute it from the outputs with torch's operations.")
        return loss.reshape(())


def _describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def supervised_values(
    logits: Tensor, targets: Tensor, chosen: ChosenLoss | None, label_smoothing: float = 0.0
) -> dict[str, Tensor]:
    """The `chosen` loss or else cross-entropy, and `top1`, against class numbers or probabilities."""
    if chosen:
        loss = chosen(logits, targets)
    else:
        loss = nn.functional.cross_entropy(logits, targets, label_smoothing=label_smoothing)
    guesses = logits.detach().max(1).indices
    right = (guesses == targets).float() if targets.ndim == 1 else targets.gather(1, guesses[:, None])
    return {"loss": loss, "top1": right.mean()}
