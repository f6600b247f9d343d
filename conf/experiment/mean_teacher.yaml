# @package _global_
# Mean Teacher with 4,000 of CIFAR-10's labels, on WRN-28-2.
defaults:
  - override /dataset: cifar10
  - override /task: mean_teacher
  - override /aug: reflect_jitter
  - override /split: few_labels
  - override /model: wide_resnet
  - override /schedule: cosine

split: {labels: 4000}
model: {width: 2}
loader: {batch_size: 32}
optimizer: {lr: 0.05}
trainer: {epochs: 180}
