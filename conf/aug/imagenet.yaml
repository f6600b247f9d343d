# A random resized crop and a mirror; evaluate on the centre of the resized image.
train:
  crop:
    _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${image_size}
    scale: [0.08, 1.0]
    interpolation: ${interpolation}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.uncropped:${image_size},${crop_fraction}}
    interpolation: ${interpolation}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
