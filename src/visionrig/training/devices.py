"""Choosing a device and a precision, and setting torch up for a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from visionrig.errors import UserError
from visionrig.processes import keep_freed_memory
from visionrig.training.kernels import set_determinism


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
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark, torch.backends.cuda.cudnn_sdp_enabled()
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
    torch.backends.cuda.enable_cudnn_sdp(before[2] and not deterministic)  # its backward pass cannot repeat
    set_determinism(deterministic)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
        torch.backends.cuda.enable_cudnn_sdp(before[2])
        set_determinism(*strict)


def seed_device(device: torch.device, key: int) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(key)
    elif device.type == "mps":
        torch.mps.manual_seed(key)
