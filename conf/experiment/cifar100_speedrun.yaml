# @package _global_
# The quickest way to 50 % on CIFAR-100 on a CPU.
defaults:
  - override /dataset: cifar100
  - override /aug: reflect_crop
  - override /model: speedrun
  - override /optimizer: muon
  - override /schedule: linear

aug:
  train:
    pad: {padding: 1}
task: {label_smoothing: 0.2}
loader: {batch_size: 128}
optimizer: {lr: 0.09, momentum: 0.7, head_lr: 200, other_lr: 5}
trainer: {epochs: 3, validate_every: 3}
