"""What watches the training loop. The callbacks here use only what `Callback` and `State` offer to anyone."""

from visionrig.callbacks.builtin import GradNorm, Profiler, TimeBudget, Unfreeze
from visionrig.callbacks.callback import Callback, State
