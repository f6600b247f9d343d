# As reid, but bicubic and jittered, with switches for AutoAugment, AugMix, erasing and patches.
size: [256, 128]
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: bicubic
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 10, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  jitter:
    _target_: torchvision.transforms.v2.ColorJitter
    brightness: 0.1
    contrast: 0.1
    saturation: 0.1
    hue: 0
  autoaugment: {_target_: torchvision.transforms.v2.AutoAugment, enabled: false}
  augmix: {_target_: torchvision.transforms.v2.AugMix, enabled: false}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: bicubic
after_norm:
  erase: {_target_: torchvision.transforms.v2.RandomErasing, p: 0.5, enabled: false}
  patch: {_target_: visionrig.augment.RandomPatch, p: 0.5, enabled: false}
