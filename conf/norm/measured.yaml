# Always measured, over all pixels of the training images.
_target_: visionrig.augment.Normalize
mean: measured
std: measured
