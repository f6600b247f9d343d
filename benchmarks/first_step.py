"""A callback that presses Ctrl-C after the first step, for timing the start of training."""

from visionrig.callbacks.callback import Callback, State


class Leave(Callback):
    def on_train_batch_end(self, state: State) -> None:
        raise KeyboardInterrupt
