# Up to optimizer.lr and down again, along cosines.
_target_: visionrig.training.schedules.onecycle
warmup: 0.25  # whole epochs, or a fraction of the run
initial: 0.04  # as a fraction of optimizer.lr
final: 0.0
