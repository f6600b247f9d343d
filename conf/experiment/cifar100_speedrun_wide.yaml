# @package _global_
# The speedrun with a larger network, on images that grow: for a GPU, or some minutes on a CPU.
defaults:
  - cifar100_speedrun

aug:
  train:
    pad: {padding: 2}
split: {size: 1000}  # No checkpoint is chosen, so validation needs few images.
task: {label_smoothing: 0.3}
loader: {batch_size: 384}
model:
  patch: 3
  stride: 1
  stem: 32
  widths: [80, 192, 320]
  depths: [2, 2, 1]
  features: 1024
  logit_scale: 12.0
optimizer: {lr: 0.08}
trainer: {epochs: 9, validate_every: 9, progressive_sizes: [18, 26, 32]}
