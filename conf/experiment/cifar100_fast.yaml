# @package _global_
# A quick way to 50 % on CIFAR-100 on a CPU, after Keller Jordan's airbench.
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
model: {logit_scale: 4.0}
optimizer: {head_lr: 150, other_lr: 3}
trainer: {epochs: 4, validate_every: 2}
