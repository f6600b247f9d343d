# A network on whitened patches that learns in few epochs; see experiment=cifar100_fast.
_target_: visionrig.models.WhitenedNet
widths: [32, 64, 160]
depths: [2, 2, 2]  # convolutions in each stage
stride: 2  # of the whitening layer
logit_scale: 1.0
whitening_bias: false
ceil_mode: true  # false drops the odd row and column in pooling, which saves arithmetic
