# @package _global_
# ResNet-50 from scratch on ImageNet; add trainer.devices=N.
defaults:
  - override /dataset: imagenet
  - override /aug: imagenet
  - override /model: torchvision
  - override /norm: imagenet
  - override /schedule: step

image_size: 224
model: {name: resnet50, pretrained: false}
loader: {batch_size: 256}
optimizer: {lr: 0.1, nesterov: false, weight_decay: 1.0e-4}
schedule: {milestones: [30, 60]}
trainer: {epochs: 90}
