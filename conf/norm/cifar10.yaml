# CIFAR-10's statistics.
_target_: visionrig.augment.Normalize
mean: [0.4914, 0.4822, 0.4465]
std: [0.2470, 0.2435, 0.2616]
