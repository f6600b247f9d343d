# @package _global_
# The quickest way to 50 % on CIFAR-100 on a CPU, after Keller Jordan's airbench.
defaults:
  - override /dataset: cifar100
  - override /aug: reflect_crop
  - override /model: whitened
  - override /optimizer: muon
  - override /schedule: linear

aug:
  train:
    pad: {padding: 2}
task: {label_smoothing: 0.2}
loader: {batch_size: 256}
optimizer: {head_lr: 100}
trainer: {epochs: 3}
