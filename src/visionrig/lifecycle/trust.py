"""A config names code to call, so one from someone else's folder is checked before any of it is."""

import inspect
import re
from functools import cache

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from visionrig.config.component import Component
from visionrig.config.options import CONF
from visionrig.config.schema import Config
from visionrig.errors import UserError, indented

# A name outside these is not even looked up, as importing a module runs it.
_LIBRARIES = (
    "torch.nn.",
    "torch.optim.",
    "torchvision.models.",
    "torchvision.ops.",
    "torchvision.transforms.",
    "timm.",
    "torchmetrics.classification.",
    "torchmetrics.regression.",
)


def foreign_code(config: Config) -> list[str]:
    foreign = [f"{part.key}: {part.target}" for part in config.components() if not _is_harmless(part)]
    task = config.tree.get("task")
    if isinstance(task, dict) and task.get("trust_code"):
        foreign.append("task.trust_code: any code of its teacher's run")
    return foreign


def refuse_foreign_code(config: Config, source: object) -> None:
    if foreign := foreign_code(config):
        raise UserError(
            f"The config of {source} names code that is neither visionrig's nor a model, transform or metric "
            "of torch, torchvision, timm or torchmetrics. If you trust it, add --trust-code (in Python, "
            "trust_code=True)." + indented(foreign)
        )


@cache
def _own_targets() -> set[str]:
    """What our options name. The rest of our code is not meant to be called by a config."""
    text = "\n".join(file.read_text("utf-8") for file in CONF.rglob("*.yaml"))
    return set(re.findall(r"_target_: (visionrig[\w.]+)", text))


def _is_harmless(component: Component) -> bool:
    name = component.target
    if not re.fullmatch(r"\w+(\.[^\W_]\w*)+", name):
        return False
    if name in _own_targets():
        return True
    if not name.startswith((*_LIBRARIES, "torchmetrics.")):
        return False
    try:
        target = component.locate()
    except UserError:
        return False
    # The object decides, not its name: `torch.nn.functional.torch.load` starts innocently too.
    if not inspect.isclass(target) or not target.__module__.startswith(_LIBRARIES):
        return False
    is_transform = target.__module__.startswith("torchvision.transforms.")
    return is_transform or issubclass(target, nn.Module | Optimizer | LRScheduler)
