# For people: resize to 256 × 128, mirror, pad, crop, erase.
size: [256, 128]
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 10, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
after_norm:
  erase:
    _target_: torchvision.transforms.v2.RandomErasing
    p: 0.5
    scale: [0.02, 0.33]
    ratio: [0.3, 3.3]
    value: 0
