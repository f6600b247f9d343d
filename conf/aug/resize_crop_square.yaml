# Resize both sides (to 256 for 224), crop at random, mirror; evaluate on the whole image.
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.uncropped:${visionrig.both_sides:${image_size}},${crop_fraction}}
    interpolation: ${interpolation}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
