# @package _global_
# The speedrun with a larger network, on images that grow: for a GPU, or some minutes on a CPU.
defaults:
  - cifar100_speedrun

aug:
  train:
    pad: {padding: 2}
task: {label_smoothing: 0.3}
loader: {batch_size: 256}
model:
  patch: 3
  stride: 1
  stem: 40
  widths: [96, 160, 288]
  depths: [1, 2, 1]
  features: 1024
  logit_scale: 12.0
optimizer: {lr: 0.07}
trainer: {epochs: 10, validate_every: 10, progressive_sizes: [18, 26, 32]}
