# @package _global_
# Re-identification on Market-1501 with a pretrained ResNet-50, in batches of 16 people × 4 images.
defaults:
  - override /dataset: market1501
  - override /task: reid
  - override /aug: reid
  - override /model: timm
  - override /schedule: cosine

model: {name: resnet50.a1_in1k}
split: {size: 0.1}
loader: {batch_size: 64}
optimizer: {lr: 3.5e-4, weight_decay: 5.0e-4}
schedule: {warmup: 0.1}
trainer: {epochs: 60, validate_every: 5}
