# MNIST's statistics.
_target_: visionrig.augment.Normalize
mean: 0.1307
std: 0.3081
