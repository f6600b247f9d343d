# @package _global_
# FCOS on a pretrained ResNet-18, on letterboxed and mirrored COCO photos.
defaults:
  - override /dataset: coco

aug:
  train:
    flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
loader: {batch_size: 16}
trainer: {epochs: 12, clip_norm: 10.0}
