# @package _global_
# PyramidNet on CIFAR-10 with Adam.
defaults:
  - override /dataset: cifar10
  - override /aug: pad_crop
  - override /model: pyramidnet
  - override /norm: cifar10_legacy
  - override /optimizer: adam
  - override /schedule: step

trainer: {epochs: 200}
