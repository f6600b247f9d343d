# For masks, objects and points: four images in one, each at its own scale, and colour jitter.
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
  mosaic:
    _target_: visionrig.augment.Mosaic
    scale: [0.5, 1.5]
    until: 0.85  # the share of the run after which images come whole again, as they will in use
  jitter: {_target_: torchvision.transforms.v2.ColorJitter, brightness: 0.3, contrast: 0.3, saturation: 0.4, hue: 0.015}
eval:
  resize: ${aug.train.resize}
