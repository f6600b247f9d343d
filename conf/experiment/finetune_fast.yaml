# @package _global_
# Quick fine-tuning (set dataset.root): a fitted head, and then the later layers on growing images.
defaults:
  - override /dataset: folder
  - override /task: probe_then_finetune
  - override /aug: imagenet
  - override /model: timm
  - override /optimizer: adamw
  - override /schedule: cosine

aug:
  train:
    crop: {scale: [0.6, 1.0]}
loader: {batch_size: 32, eval_batch_size: 16}
model: {freeze: 0.75}
optimizer: {lr: 0.002}
schedule: {warmup: 0.2}
trainer: {epochs: 1, progressive_sizes: [0.5, 0.75, 1.0]}
