# @package _global_
# WRN-28-10 on CIFAR-10.
defaults:
  - override /dataset: cifar10
  - override /aug: reflect_crop
  - override /model: wide_resnet
  - override /schedule: step

optimizer: {lr: 0.1}
schedule: {milestones: [0.3, 0.6, 0.8], gamma: 0.2}
trainer: {epochs: 200}
