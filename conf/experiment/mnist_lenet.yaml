# @package _global_
# LeNet on MNIST with plain momentum SGD.
defaults:
  - override /dataset: mnist
  - override /model: lenet
  - override /norm: mnist
  - override /schedule: cosine

loader: {batch_size: 64, eval_batch_size: 100}
optimizer: {lr: 0.01, momentum: 0.9, nesterov: false}
trainer: {epochs: 10}
