# Dual Path Networks' statistics: (pixel - [124, 117, 104]) × 0.0167.
_target_: visionrig.augment.Normalize
mean: [0.48627451, 0.458823529, 0.407843137]
std: 0.234824469
