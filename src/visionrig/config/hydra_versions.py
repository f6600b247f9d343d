"""What Hydra 1.3 and 1.4, with their OmegaConfs, ask for in different ways."""

from typing import Any

import hydra.utils
from omegaconf import OmegaConf

_IS_NEWER = hasattr(hydra.utils, "execution_whitelist")

VERSION_BASE: dict[str, Any] = {} if _IS_NEWER else {"version_base": "1.3"}
register_resolver: Any = OmegaConf.register_resolver if _IS_NEWER else OmegaConf.register_new_resolver


def allowing(target: str) -> dict[str, Any]:
    """The arguments with which `instantiate` may call this. `lifecycle/trust.py` guards stored configs."""
    return {"_execution_whitelist_": target} if _IS_NEWER else {}
