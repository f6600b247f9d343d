"""A Hydra-composed launcher for fast, repeatable image experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visionrig.errors import UserError

if TYPE_CHECKING:
    from visionrig.api import load, loaders, run, sweep
    from visionrig.callbacks import Callback
    from visionrig.reports.listing import results

__all__ = ["Callback", "UserError", "load", "loaders", "results", "run", "sweep"]

_ELSEWHERE = {"Callback": "callbacks", "results": "reports.listing"}


def __getattr__(name: str) -> Any:
    # They are imported on first use, so that `--help` and reports do not wait for torch.
    if name in __all__:
        return getattr(import_module(f"visionrig.{_ELSEWHERE.get(name, 'api')}"), name)
    raise AttributeError(f"module 'visionrig' has no attribute {name!r}")
