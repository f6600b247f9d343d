# Reflect-pad by 2, jitter the colours, crop, mirror.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 2, padding_mode: reflect}
  jitter:
    _target_: torchvision.transforms.v2.ColorJitter
    brightness: 0.4
    contrast: 0.4
    saturation: 0.4
    hue: 0.1
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
