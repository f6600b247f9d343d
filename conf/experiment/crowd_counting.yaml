# @package _global_
# A dilated counter on mirrored tiles of ShanghaiTech.
defaults:
  - override /dataset: shanghaitech

aug:
  train:
    flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
optimizer: {lr: 0.002}
trainer: {epochs: 100}
