"""Running a model in the way that its answers are defined by."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}  # by `trainer.precision`


@contextmanager
def evaluating() -> Iterator[None]:
    """Plain fp32 without gradients, so that a run, `predict` and an exported model answer alike."""
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), _without_tf32():
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Unless told otherwise, cuDNN convolves fp32 tensors with only 10 of their 23 bits.

    torch has an old and a new switch, and reading the old one fails once the new one is set. The user's code
    may use either, so we read the new one and set the old one, which sets both.
    """
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before
