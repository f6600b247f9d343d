# @package _global_
# What data= gives boxes: a dense detector on frozen DINOv2 features, which are computed once.
defaults:
  - override /dataset: coco
  - override /task: detection
  - override /model: vit_detector
  - override /aug: whole
  - override /optimizer: muon_adamw
  - override /schedule: cosine

loader: {batch_size: 4}
schedule: {warmup: 0.05}
task: {scoring_confidence: 0.001, nms: 0.5}
trainer: {min_epochs: 20, min_steps: 1600, validate_every: auto}
