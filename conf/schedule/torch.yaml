# Any of torch's schedulers, by schedule._target_. Add its arguments, as in +schedule.step_size=30.
_target_: ???
interval: epoch  # or step: how often it is stepped
monitor: null  # the validation metric of ReduceLROnPlateau; by default the task's, or the loss for mode=min
