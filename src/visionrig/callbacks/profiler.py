"""Seeing where a step's time goes."""

from pydantic import NonNegativeInt, PositiveInt
from torch import profiler

from visionrig.callbacks.callback import Callback, State
from visionrig.system.console import log

_ROWS = 30


class Profiler(Callback):
    """Writes a table of the costliest operations, and a trace that Perfetto and Chrome can show."""

    def __init__(self, skip: NonNegativeInt = 2, steps: PositiveInt = 3) -> None:
        self.skip, self.steps = skip, steps
        self._profile: profiler.profile | None = None

    def on_train_start(self, state: State) -> None:
        self._follow(state)

    def on_train_batch_end(self, state: State) -> None:
        self._follow(state)

    def on_train_end(self, state: State) -> None:
        self._write(state)
        if state.step <= self.skip:
            log.warning(f"The run has too few steps to profile: the first {self.skip} are skipped.")

    def _follow(self, state: State) -> None:
        if not self.skip <= state.step < self.skip + self.steps:
            self._write(state)
        elif self._profile is None:
            self._profile = profiler.profile(record_shapes=True, acc_events=True)
            self._profile.start()

    def _write(self, state: State) -> None:
        if profile := self._profile:
            self.close()
            profile.export_chrome_trace(str(state.dir / "profile.json"))
            on_cuda = next(state.model.parameters()).is_cuda
            cost = "self_device_time_total" if on_cuda else "self_cpu_time_total"
            table = profile.key_averages().table(sort_by=cost, row_limit=_ROWS)
            (state.dir / "profile.txt").write_text(table, "utf-8")

    def close(self) -> None:
        if self._profile:
            self._profile.stop()
            self._profile = None
