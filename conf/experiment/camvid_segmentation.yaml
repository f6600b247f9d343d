# @package _global_
# A U-Net on a pretrained ResNet-18, on crops of CamVid.
defaults:
  - override /dataset: camvid

image_size: 160
optimizer: {lr: 0.003, backbone_lr_scale: 0.3}
trainer: {epochs: 12, validate_every: 3}
