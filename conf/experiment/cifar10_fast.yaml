# @package _global_
# The same quick recipe on CIFAR-10.
defaults:
  - cifar100_fast
  - override /dataset: cifar10
