"""A Hydra-composed launcher for fast, repeatable image experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visionrig.errors import UserError

if TYPE_CHECKING:
    from visionrig.api import load, loaders, run

__all__ = ["UserError", "load", "loaders", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and reports don't wait for torch.
    if name in __all__:
        return getattr(import_module("visionrig.api"), name)
    raise AttributeError(f"module 'visionrig' has no attribute {name!r}")
