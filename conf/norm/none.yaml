# Pixels from 0 to 1.
_target_: visionrig.augment.Normalize
mean: 0.0
std: 1.0
