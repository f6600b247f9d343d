# @package _global_
# CIFAR-100 with 28 px crops, colour jitter and measured statistics.
defaults:
  - override /dataset: cifar100
  - override /aug: crop_jitter
  - override /norm: measured

image_size: 28
