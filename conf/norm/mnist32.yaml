# MNIST's statistics after padding to 32 px.
_target_: visionrig.augment.Normalize
mean: 0.1
std: 0.2752
