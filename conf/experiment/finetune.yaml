# @package _global_
# A pretrained timm model on a folder of photos (set dataset.root), with its own preprocessing.
defaults:
  - override /dataset: folder
  - override /aug: imagenet
  - override /model: timm
  - override /optimizer: adamw
  - override /schedule: cosine

aug:
  train:
    crop: {scale: [0.35, 1.0]}
loader: {batch_size: 32}
optimizer: {lr: 0.003, backbone_lr_scale: 0.1}
schedule: {warmup: 0.1}
trainer: {epochs: 5}
