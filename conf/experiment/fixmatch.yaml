# @package _global_
# FixMatch with 250 of CIFAR-10's labels, on WRN-28-2.
defaults:
  - override /dataset: cifar10
  - override /task: fixmatch
  - override /aug: weak_strong
  - override /split: few_labels
  - override /model: wide_resnet
  - override /schedule: cosine

split: {labels: 250}
model: {width: 2}
loader: {batch_size: 64}
optimizer: {lr: 0.03}
trainer: {epochs: 300, ema: 0.999}
