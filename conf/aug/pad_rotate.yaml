# Resize to 128 px, pad, crop, and turn by up to 2.8 degrees.
size: 128
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 8, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  rotate: {_target_: torchvision.transforms.v2.RandomRotation, degrees: 2.8, interpolation: bilinear}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
