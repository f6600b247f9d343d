# @package _global_
# ResNet-20 on CIFAR-10, on He et al.'s schedule.
defaults:
  - override /dataset: cifar10
  - override /aug: pad_crop
  - override /model: resnet20
  - override /schedule: step

optimizer: {lr: 0.1, nesterov: false, weight_decay: 1.0e-4}
trainer: {epochs: 182}
