# The network that needs the least arithmetic to learn small images; see experiment=cifar100_speedrun.
_target_: visionrig.models.SpeedrunNet
patch: 4  # the side of the first filters
stride: 2  # likewise
stem: 32  # their number
widths: [64, 128]
depths: [1, 1]  # convolutions in each stage
features: 896  # that the head sees
logit_scale: 16.0
