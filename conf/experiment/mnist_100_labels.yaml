# @package _global_
# FixMatch with 100 of MNIST's labels and no flips, in a minute or two.
defaults:
  - override /dataset: mnist
  - override /task: fixmatch
  - override /aug: weak_strong
  - override /split: few_labels
  - override /model: lenet
  - override /schedule: cosine

split: {labels: 100, size: 1000}
aug:
  train:
    flip: null
loader: {batch_size: 32, eval_batch_size: 250}
task: {ratio: 3}
optimizer: {lr: 0.03}
trainer: {epochs: 2}
