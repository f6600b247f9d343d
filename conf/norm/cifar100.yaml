# CIFAR-100's statistics.
_target_: visionrig.augment.Normalize
mean: [0.5071, 0.4865, 0.4409]
std: [0.2673, 0.2564, 0.2762]
