# @package _global_
# The best model that search.minutes allow: the command's own run, and then the candidates that fit the time.
defaults:
  - override /hydra/sweeper: auto

hydra:
  mode: MULTIRUN

search:
  minutes: 30
  candidates:  # The first that fits is the next to run. docs/best-model.md explains the keys.
    base:
      models: [vit_classifier, vit_segmenter, vit_detector]
      overrides: [model.name=vit_base_patch14_dinov2.lvd142m]
      cost: 3.3
    larger:
      models: [vit_classifier, vit_segmenter, vit_detector, timm, torchvision, unet, fcos]
      size: 1.35
    tuned:
      models: [vit_classifier]
      builds_on: weights
      overrides: [model.freeze=0.75, aug=resize_crop_square]
      length: [0.3, 1]
    large:
      models: [vit_classifier, vit_segmenter, vit_detector]
      overrides: [model.name=vit_large_patch14_dinov2.lvd142m]
      cost: 11
    longer:
      builds_on: settings
      length: [1.5, 4]
    another_seed:
      builds_on: settings
      length: [0.5, 2]
      seeds: 4
