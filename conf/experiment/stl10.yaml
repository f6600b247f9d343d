# @package _global_
# STL-10 at 96 px, with pad_crop.
defaults:
  - override /dataset: stl10
  - override /aug: pad_crop
  - override /norm: half

trainer: {epochs: 50}
