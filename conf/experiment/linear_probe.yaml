# @package _global_
# A new head on a frozen timm model, for a folder of photos (set dataset.root). The backbone runs once.
defaults:
  - override /dataset: folder
  - override /task: linear_probe
  - override /aug: none
  - override /model: timm
  - override /optimizer: adamw
  - override /schedule: cosine

loader: {batch_size: 32}
optimizer: {lr: 0.01}
trainer: {epochs: 10}
