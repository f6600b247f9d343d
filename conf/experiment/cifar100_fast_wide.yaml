# @package _global_
# The quick recipe at full resolution and greater width: for a GPU, or some minutes on a CPU.
defaults:
  - cifar100_fast

model: {widths: [32, 96, 256], stride: 1}
trainer: {epochs: 7}
