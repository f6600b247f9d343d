# Multiply by gamma at each milestone.
_target_: visionrig.training.schedules.step
warmup: 0  # whole epochs, or a fraction of the run
milestones: [0.5, 0.75]  # likewise
gamma: 0.1
