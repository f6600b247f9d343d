"""What Hydra 1.3 and 1.4, with their OmegaConfs, ask for in different ways."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import hydra.utils
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

_IS_NEWER = hasattr(hydra.utils, "execution_whitelist")

VERSION_BASE: dict[str, Any] = {} if _IS_NEWER else {"version_base": "1.3"}
register_resolver: Any = OmegaConf.register_resolver if _IS_NEWER else OmegaConf.register_new_resolver


def check_target(name: str, located: object) -> None:
    """Raise Hydra's refusal of code that no config may call. `lifecycle/trust.py` guards stored configs."""
    defined_as = f"{getattr(located, '__module__', '')}.{getattr(located, '__qualname__', '')}"
    allowed = {"_execution_whitelist_": [name, defined_as]} if _IS_NEWER else {}
    hydra.utils.instantiate({"_target_": name, "_partial_": True}, **allowed)


def store_option(group: str, name: str, node: Any, package: str | None = None) -> None:
    """Make this an option of the group, in place of any earlier one of its name."""
    replacing: dict[str, Any] = {"replace": True} if _IS_NEWER else {}
    ConfigStore.instance().store(name, node, group, package, **replacing)


def allowing(targets: Iterable[str]) -> AbstractContextManager[Any]:
    """In here, Hydra itself may call code from these targets' packages."""
    packages = [f"{target.partition('.')[0]}.*" for target in targets]
    return vars(hydra.utils)["execution_whitelist"](packages) if _IS_NEWER and packages else nullcontext()
