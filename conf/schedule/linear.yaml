# A straight line down.
_target_: visionrig.training.schedules.linear
warmup: 0  # whole epochs, or a fraction of the run
final: 0.0  # as a fraction of optimizer.lr
