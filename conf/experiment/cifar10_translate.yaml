# @package _global_
# CIFAR-10 with small translations and no normalisation; the last 10,000 validate.
defaults:
  - override /dataset: cifar10
  - override /aug: edge_translate
  - override /norm: none
  - override /split: tail

split: {size: 10000}
