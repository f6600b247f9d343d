# @package _global_
# The best model that search.minutes allow: the command's own run, and then the candidates that fit the time.
defaults:
  - override /hydra/sweeper: auto

hydra:
  mode: MULTIRUN

search:
  minutes: 30
  candidates:  # The first that fits is the next to run. docs/best-model.md explains the keys.
    # Labels, tags and numbers gain most from other backbones.
    base:
      models: [vit_classifier]
      overrides: [model.name=vit_base_patch14_dinov2.lvd142m]
      cost: 3.3
    supervised:
      models: [vit_classifier]
      overrides: [model.name=vit_base_patch16_224.augreg2_in21k_ft_in1k]
      cost: 2.7
    supervised_small:
      models: [vit_classifier]
      overrides: [model.name=vit_base_patch16_224.augreg2_in21k_ft_in1k]
      cost: 2.7
      size: 0.6
    larger:
      models: [vit_classifier, vit_segmenter, vit_detector, timm, torchvision, unet, fcos]
      size: 1.3
    # A decoder, or a network that learns from scratch, gains most from more steps.
    longer:
      not_for: [vit_classifier]
      builds_on: settings
      length: [1.5, 3]
    dense_base:
      models: [vit_segmenter, vit_detector]
      builds_on: settings
      overrides: [model.name=vit_base_patch14_dinov2.lvd142m]
      cost: 3.3
    tuned:
      models: [vit_classifier]
      builds_on: weights
      overrides: [model.freeze=0.75, aug=resize_crop_square]
      length: [0.3, 1]
    dense_tuned:
      models: [vit_segmenter, vit_detector]
      builds_on: weights
      overrides: [model.freeze=0.75, aug=mosaic, optimizer.lr=0.002]
      length: [1, 2]
    large:
      models: [vit_classifier, vit_segmenter, vit_detector]
      overrides: [model.name=vit_large_patch14_dinov2.lvd142m]
      cost: 11
    much_longer:
      not_for: [vit_classifier]
      builds_on: settings
      length: [5, 10]
    another_seed:
      not_for: [vit_classifier]
      builds_on: settings
      length: [0.5, 3]
      seeds: 3
    last_seed:  # The default's features are in the cache, so this fits where little time is left.
      not_for: [vit_classifier]
      length: [0.5, 3]
      seeds: 1
