# @package _global_
# DANN from Office's amazon to its webcam, on a pretrained ResNet-18; imageclef fits both places too.
defaults:
  - override /dataset: office
  - override /task: adaptation
  - override /dataset@sets.target: office
  - override /aug: resize_crop
  - override /model: timm
  - override /optimizer: adamw
  - override /schedule: cosine

sets:
  target: {domain: webcam}
loader: {batch_size: 16}
optimizer: {lr: 0.003, backbone_lr_scale: 0.1}
schedule: {warmup: 0.1}
trainer: {epochs: 3}
