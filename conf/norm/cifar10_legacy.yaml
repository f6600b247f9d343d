# CIFAR-10's widely copied values, whose std is the mean of each image's own.
_target_: visionrig.augment.Normalize
mean: [0.4914, 0.4822, 0.4465]
std: [0.2023, 0.1994, 0.2010]
