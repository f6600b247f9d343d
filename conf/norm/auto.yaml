# The pretrained weights' own statistics, or else measured on the training images.
_target_: visionrig.augment.Normalize
mean: auto
std: auto
