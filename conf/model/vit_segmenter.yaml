# For segmentation or counting: a small decoder on a frozen vision transformer.
_target_: visionrig.models.VitSegmenter
name: vit_small_patch14_dinov2.lvd142m
pretrained: true
freeze: true  # false tunes the backbone too, and 0.75 freezes the first three quarters of its layers
widths: [128, 64, 32]  # at the patches' stride, and then at strides of 8, 4 and 2
dropout: 0.2  # of features and of patches
mirror: true  # the decoder trains on mirrored maps, in which left and right change places
