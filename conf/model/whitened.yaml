# A network on whitened patches that learns in few epochs; see experiment=cifar100_fast.
_target_: visionrig.models.WhitenedNet
widths: [32, 64, 160]
stride: 2  # of the whitening layer
pooled: 2  # how many of the last stages halve the resolution
logit_scale: 1.0
