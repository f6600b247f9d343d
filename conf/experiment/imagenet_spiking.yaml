# @package _global_
# The spiking MS-ResNet on ImageNet, with AutoAugment.
defaults:
  - override /dataset: imagenet
  - override /aug: autoaugment
  - override /model: ms_resnet
  - override /norm: imagenet
  - override /schedule: cosine

image_size: 224
task: {label_smoothing: 0.1}
loader: {batch_size: 256}
optimizer: {lr: 0.1, nesterov: false, weight_decay: 1.0e-5}
trainer: {epochs: 125}
