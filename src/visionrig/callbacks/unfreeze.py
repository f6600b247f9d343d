"""Fine-tuning in two stages."""

from typing import Any

from pydantic import PositiveInt

from visionrig.callbacks.callback import Callback, State
from visionrig.models.head import head_of
from visionrig.system.console import log


class Unfreeze(Callback):
    """Until `epoch`, the backbone keeps its weights and batch-norm statistics, as under `model.freeze`."""

    def __init__(self, epoch: PositiveInt) -> None:
        self.epoch = epoch
        self.backbone: list[str] = []  # the names of the parameters that will learn later

    def on_train_start(self, state: State) -> None:
        if state.step == 0:
            # A layer that the model itself never trains, such as a whitening filter, stays as it is.
            whole, head = getattr(state.model, "freeze", None) is True, set(head_of(state.model).parameters())
            self.backbone = [
                name
                for name, each in state.model.named_parameters()
                if each not in head and (whole or each.requires_grad)
            ]
        self._prepare(state, state.epoch)

    def on_train_epoch_end(self, state: State) -> None:
        self._prepare(state, state.epoch + 1)

    def on_train_end(self, state: State) -> None:
        if state.epoch < self.epoch:
            log.warning(f"Only the head has learnt: the run ended within its first {self.epoch} epochs.")

    def _prepare(self, state: State, epoch: int) -> None:
        model, learns = state.model, epoch >= self.epoch
        for name in self.backbone:
            model.get_parameter(name).requires_grad_(learns)
        if learns and getattr(model, "freeze", None) is True:
            model.freeze = False  # type: ignore[assignment]
        model.train()
        if not learns:
            for module in set(model.modules()) - set(head_of(model).modules()):
                if getattr(module, "track_running_stats", False):
                    module.eval()

    def state_dict(self) -> dict[str, Any]:
        return {"backbone": self.backbone}
