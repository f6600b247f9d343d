# Zero-pad, crop, jitter the colours, mirror.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 4, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  jitter:
    _target_: torchvision.transforms.v2.ColorJitter
    brightness: 0.5
    contrast: 0.5
    saturation: 0.4
    hue: 0.05
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
