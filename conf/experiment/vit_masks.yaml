# @package _global_
# What data= gives masks: a decoder on frozen DINOv2 features, which are computed once.
defaults:
  - override /dataset: masks
  - override /task: segmentation
  - override /model: vit_segmenter
  - override /aug: whole
  - override /optimizer: muon_adamw
  - override /schedule: cosine

loader: {batch_size: 4}
schedule: {warmup: 0.05}
task: {coarse_loss: true, balance: 0.5}
trainer: {min_epochs: 7, min_steps: 640, validate_every: auto}
