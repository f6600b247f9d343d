# @package _global_
# What data= gives labels, tags and numbers: a head on frozen DINOv2 features, which are computed once.
defaults:
  - override /dataset: folder
  - override /model: vit_classifier
  - override /aug: whole
  - override /optimizer: adamw
  - override /schedule: cosine

loader: {batch_size: 32, eval_batch_size: 16}
optimizer: {lr: 0.0003}
