# The CIFAR ResNet of 56 layers.
defaults: [resnet20, _self_]
blocks: 9
