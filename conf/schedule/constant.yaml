# One rate throughout.
_target_: visionrig.training.schedules.constant
warmup: 0  # whole epochs, or a fraction of the run
