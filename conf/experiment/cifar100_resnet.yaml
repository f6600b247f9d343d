# @package _global_
# The same ResNet-20 recipe on CIFAR-100.
defaults:
  - cifar10_resnet
  - override /dataset: cifar100
