# @package _global_
# DANN from MNIST to MNIST-M; dataset and dataset@sets.target take usps and svhn too.
defaults:
  - override /dataset: mnist
  - override /task: adaptation
  - override /model: lenet
  - override /norm: half
  - override /optimizer: adam
  - override /schedule: cosine

image_size: 28
split: {size: 1000}
task: {weight: 2.0}
loader: {batch_size: 32, eval_batch_size: 250}
optimizer: {lr: 0.002, betas: [0.5, 0.999], weight_decay: 3.0e-4}  # more momentum makes the game swing
trainer: {max_steps: 8000}
