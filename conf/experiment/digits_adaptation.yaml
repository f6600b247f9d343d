# @package _global_
# DANN from MNIST to MNIST-M; dataset and dataset@sets.target take usps and svhn too.
defaults:
  - override /dataset: mnist
  - override /task: adaptation
  - override /model: lenet
  - override /norm: half
  - override /schedule: cosine

image_size: 28
split: {size: 1000}
loader: {batch_size: 64, eval_batch_size: 250}
optimizer: {lr: 0.02}
trainer: {max_steps: 1500}
