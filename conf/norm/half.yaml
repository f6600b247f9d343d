# Pixels from -1 to 1.
_target_: visionrig.augment.Normalize
mean: 0.5
std: 0.5
