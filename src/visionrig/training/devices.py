"""Choosing a device and a precision, and setting torch up for a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.errors import UserError
from visionrig.processes import keep_freed_memory


def available(device: str) -> bool:
    kind, _, number = device.partition(":")
    if kind == "cuda":
        return int(number or 0) < torch.cuda.device_count()
    return kind != "mps" or torch.backends.mps.is_available()


def choose_device(wanted: str, local_ranks: int = 1) -> str:
    if wanted == "auto":
        wanted = next(filter(available, ("cuda", "mps", "cpu") if local_ranks == 1 else ("cuda", "cpu")))
    if not available(wanted):
        raise UserError(f"trainer.device={wanted} is not available on this machine. Use trainer.device=auto.")
    if local_ranks > 1 and wanted != "cpu" and (wanted != "cuda" or local_ranks > torch.cuda.device_count()):
        raise UserError(
            f"{local_ranks} ranks need trainer.device=cpu, or cuda with a GPU for each; "
            f"the device is {wanted}, and there are {torch.cuda.device_count()} GPUs."
        )
    return wanted


def choose_precision(device: str) -> str:
    """bf16 where the hardware has instructions for it: emulated, it is slower than fp32."""
    if device.startswith("cuda"):
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"


@contextmanager
def configured(device: torch.device, threads: int, deterministic: bool) -> Iterator[None]:
    """Set torch's global switches for one run, and put them back for whatever comes next."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    strict = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    keep_freed_memory()
    torch.set_num_threads(threads)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which cuBLAS needs to repeat itself
        if device.index is not None:
            torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = not deterministic
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # The public switch also imports the compiler, which is slow. `Learner` calls it if it compiles.
    torch._C._set_deterministic_algorithms(deterministic, warn_only=True)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
        torch._C._set_deterministic_algorithms(strict[0], warn_only=strict[1])


def guard_narrow_convolutions(model: nn.Module) -> None:
    """In bf16, torch's CPU kernel leaves garbage in the weight gradient of a strided convolution on a map
    one pixel wide, as a ResNet makes of small images. A column of zeros avoids that, and changes no output.
    """
    for each in model.modules():
        if isinstance(each, nn.Conv2d) and each.stride[1] > 1 and each.padding_mode == "zeros":
            each.register_forward_pre_hook(_widened)


def _widened(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    reach = layer.dilation[1] * (layer.kernel_size[1] - 1)
    if inputs[0].shape[-1] == 1 and 0 < reach == 2 * layer.padding[1] and torch.is_autocast_enabled("cpu"):
        return nn.functional.pad(inputs[0], (0, 1)), *inputs[1:]
    return None


def seed_device(device: torch.device, key: int) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(key)
    elif device.type == "mps":
        torch.mps.manual_seed(key)
