"""Checking a model's output, and turning class scores into a loss or into answers."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from visionrig.errors import UserError
from visionrig.tasks.task import Answer


def checked(output: object, shape: tuple[int, ...], wanted: str) -> Tensor:
    """A model's output in full precision, if it has this shape, in which -1 stands for any size."""
    if (
        not isinstance(output, Tensor)
        or output.ndim != len(shape)
        or any(size not in (found, -1) for size, found in zip(shape, output.shape, strict=True))
    ):
        returned = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(
            f"The model must return {wanted}, but it returned {returned}. See: visionrig list model"
        )
    return output.float()


def checked_logits(output: object, count: int, classes: int) -> Tensor:
    return checked(output, (count, classes), f"one score for each of the {classes} classes (num_classes)")


def supervised(logits: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> dict[str, Tensor]:
    """Cross-entropy as `loss`, and `top1`, against class numbers or shares."""
    loss = functional.cross_entropy(logits, targets, label_smoothing=label_smoothing)
    guesses = logits.detach().max(1).indices
    right = (guesses == targets).float() if targets.ndim == 1 else targets.gather(1, guesses[:, None])
    return {"loss": loss, "top1": right.mean()}


def ranked(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The likeliest classes' probabilities and numbers. Of equals, the first class comes first."""
    order = logits.argsort(dim=1, descending=True, stable=True)[:, :count].clone()
    return logits.softmax(1).gather(1, order), order


def named(logits: Tensor, classes: Sequence[str], top_k: int) -> list[Answer]:
    """`label`, `confidence`, `label_2` and so on."""
    answers: list[Answer] = [{} for _ in logits]
    confidence, guesses = ranked(logits, top_k)
    for place, column in enumerate(zip(guesses.T.tolist(), confidence.T.tolist(), strict=True), start=1):
        suffix = f"_{place}" if place > 1 else ""
        for answer, guess, probability in zip(answers, *column, strict=True):
            answer |= {f"label{suffix}": classes[guess], f"confidence{suffix}": round(probability, 6)}
    return answers
