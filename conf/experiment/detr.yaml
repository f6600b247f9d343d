# @package _global_
# What data= gives model=transformers: fine-tuning with the weights' own resizing, and without NMS.
defaults:
  - override /dataset: coco
  - override /task: detection
  - override /model: transformers
  - override /aug: detr
  - override /optimizer: adamw
  - override /schedule: cosine

loader: {batch_size: 2, eval_batch_size: 4}
model: {freeze: true}
optimizer: {lr: 0.001, backbone_lr_scale: 0.1, weight_decay: 0.0001}
schedule: {warmup: 0.05}
task: {nms: 1.0, scoring_nms: 1.0}
trainer: {min_steps: 1000, clip_norm: 0.1, validate_every: auto}
