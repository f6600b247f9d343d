"""A callback that ends the process's command at its first step, for timing the start of training."""

from visionrig.callbacks.callback import Callback, State


class Leave(Callback):
    def on_train_batch_end(self, state: State) -> None:
        raise SystemExit(0)
