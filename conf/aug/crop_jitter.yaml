# Crop to image_size at random, mirror, jitter the colours; evaluate on the centre.
train:
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  jitter:
    _target_: torchvision.transforms.v2.ColorJitter
    brightness: 0.3
    contrast: 0.3
    saturation: 0.3
    hue: 0
eval:
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
