# The CIFAR ResNet of 20 layers.
_target_: visionrig.models.ResNet
blocks: 3  # in each stage
widths: [16, 32, 64]
shortcut: pad
