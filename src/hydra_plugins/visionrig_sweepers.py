"""The sweepers of the `search` group. Hydra takes plug-ins only from this package.

They only lend Hydra's launcher to visionrig, which chooses the jobs. Every Hydra program on the machine
imports this module, so it must import nothing of visionrig's until it is used.
"""

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class Steered(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """visionrig has read and checked the settings already."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from visionrig.errors import UserError
        from visionrig.sweeps.launch.hydra_app import steering

        steer = steering.get(None)
        if steer is None:
            raise UserError("This sweeper works only under visionrig train.")
        steer(self._launcher)


class Race(Steered):
    pass


class Search(Steered):
    pass


class Auto(Steered):
    pass
